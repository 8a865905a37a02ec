/* SPDX-License-Identifier: BSD-2-Clause */
/* Scenarios about making, refusing and ending connections. */
#include <fcntl.h>
#include <time.h>
#include <unistd.h>

#include "tests/cm/trace.h"

/* Newer kernels also allow flushes. */
#define CLASSIC_ACCESS 0xf

#define WITH_DATA(length) \
	(&(struct rdma_conn_param){ .private_data = pattern, .private_data_len = (length) })

static struct ibv_qp_attr query(struct ibv_qp *qp)
{
	struct ibv_qp_init_attr unused;
	struct ibv_qp_attr attributes;

	MUST(!ibv_query_qp(qp, &attributes,
			   IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MAX_QP_RD_ATOMIC |
				   IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				   IBV_QP_DEST_QPN | IBV_QP_TIMEOUT | IBV_QP_MIN_RNR_TIMER,
			   &unused));
	return attributes;
}

static void show_qp(const char *side, struct rdma_cm_id *id)
{
	struct ibv_qp_attr qp = query(id->qp);

	printf("  %s's QP: state=%d access=%#x serves=%d issues=%d retry=%d rnr=%d timer=%d\n",
	       side, qp.qp_state, qp.qp_access_flags & CLASSIC_ACCESS, qp.max_dest_rd_atomic,
	       qp.max_rd_atomic, qp.retry_cnt, qp.rnr_retry, qp.min_rnr_timer);
}

static struct pair requested(const char *host, enum rdma_port_space space)
{
	struct pair pair = prepare_pair(host, space);

	give_qp(pair.client);
	MUST(!rdma_connect(pair.client, NULL));
	pair.server = server_sees();
	give_qp(pair.server);
	return pair;
}

static struct pair connected(const char *host, enum rdma_port_space space)
{
	struct pair pair = requested(host, space);

	MUST(!rdma_accept(pair.server, NULL));
	client_sees();
	server_sees();
	return pair;
}

static struct rdma_cm_id *show_reads(const char *side, struct rdma_event_channel *channel)
{
	struct rdma_cm_event *event = next_event(channel);
	struct rdma_cm_id *id = event->id;

	show_event(side, event);
	printf("  is asked to serve %d reads and issue %d; has a listener: %d\n",
	       event->param.conn.responder_resources, event->param.conn.initiator_depth,
	       !!event->listen_id);
	rdma_ack_cm_event(event);
	return id;
}

static void whole_life(void)
{
	struct rdma_conn_param request = { pattern, 56, 2, 4, 1, 200, 5, 0, 0 };
	struct rdma_conn_param reply = { pattern, 196, 4, 1, 0, 2, 3, 0, 0 };
	struct pair pair = prepare_pair(host4, RDMA_PS_TCP);

	pair.listener->context = &pair;
	give_qp(pair.client);
	SHOW(rdma_connect(pair.client, &request));
	pair.server = show_reads("server", server_channel);
	show_id("server", pair.server);
	show_id("client", pair.client);
	MUST(pair.server->context == &pair && pair.server->channel == server_channel);
	MUST(rdma_get_dst_port(pair.server) == rdma_get_src_port(pair.client));
	MUST(rdma_get_dst_port(pair.client) == rdma_get_src_port(pair.server));
	give_qp(pair.server);
	SHOW(rdma_accept(pair.server, &reply));
	show_reads("client", client_channel);
	server_sees();
	show_qp("client", pair.client);
	show_qp("server", pair.server);
	MUST(query(pair.client->qp).dest_qp_num == pair.server->qp->qp_num);
	exchange(&pair);
	SHOW(rdma_notify(pair.server, IBV_EVENT_COMM_EST));
	SHOW(rdma_disconnect(pair.client));
	server_sees();
	show_pending("client", client_channel);
	printf("  states: %d and %d\n", query(pair.client->qp).qp_state,
	       query(pair.server->qp).qp_state);
	SHOW(rdma_disconnect(pair.server));
	client_sees();
	SHOW(rdma_disconnect(pair.client));
	destroy_pair(&pair);
}

static void other_families_and_spaces(void)
{
	struct pair pair = connected(host6, RDMA_PS_TCP);

	show_id("server", pair.server);
	exchange(&pair);
	destroy_pair(&pair);
	pair = connected(host4, RDMA_PS_IB);
	exchange(&pair);
	destroy_pair(&pair);
}

static void too_many_reads(void)
{
	struct pair pair = prepare_pair(host4, RDMA_PS_TCP);
	struct rdma_conn_param most = { .responder_resources = RDMA_MAX_RESP_RES,
					.initiator_depth = 2 };
	struct rdma_conn_param asked = { .responder_resources = RDMA_MAX_RESP_RES,
					 .initiator_depth = RDMA_MAX_INIT_DEPTH };
	struct rdma_conn_param beyond = { .responder_resources = 254 };
	struct ibv_device_attr limits;

	MUST(!ibv_query_device(pair.client->verbs, &limits));
	give_qp(pair.client);
	SHOW(rdma_connect(pair.client, &beyond));
	SHOW(rdma_connect(pair.client, &most));
	pair.server = server_sees();
	give_qp(pair.server);
	SHOW(rdma_accept(pair.server, &beyond));
	SHOW(rdma_accept(pair.server, &asked));
	client_sees();
	printf("  the server serves %d, and issues the device's most: %d\n",
	       query(pair.server->qp).max_dest_rd_atomic,
	       query(pair.server->qp).max_rd_atomic == limits.max_qp_init_rd_atom);
	destroy_pair(&pair);
}

static void no_listener(void)
{
	struct pair pair = prepare_pair(host4, RDMA_PS_TCP);
	struct rdma_cm_id *other =
		new_client(client_channel, RDMA_PS_TCP, host6, port_of(pair.listener));

	printf("  on another address:\n");
	SHOW(rdma_connect(other, &(struct rdma_conn_param){ .qp_num = 77 }));
	client_sees();
	drop(other);
	drop(pair.listener);
	printf("  at all:\n");
	give_qp(pair.client);
	SHOW(rdma_connect(pair.client, NULL));
	client_sees();
	printf("  state: %d\n", query(pair.client->qp).qp_state);
	SHOW(rdma_connect(pair.client, NULL));
	SHOW(rdma_disconnect(pair.client));
	drop(pair.client);
}

static void rejection(void)
{
	struct pair pair = requested(host4, RDMA_PS_TCP);

	SHOW(rdma_reject(pair.server, pattern, 149));
	SHOW(rdma_reject(pair.server, pattern, 148));
	client_sees();
	SHOW(rdma_reject(pair.server, NULL, 0));
	SHOW(rdma_accept(pair.server, NULL));
	show_pending("server", server_channel);
	destroy_pair(&pair);
	pair = requested(host4, RDMA_PS_TCP);
	SHOW(rdma_reject_ece(pair.server, pattern, 3));
	client_sees();
	destroy_pair(&pair);
}

/* A request that finds no room is dropped, and sent again seconds later. */
static void full_backlog(void)
{
	struct rdma_cm_id *listener = new_listener(server_channel, RDMA_PS_TCP, host4, 2);
	struct rdma_cm_id *clients[4], *servers[3];
	time_t start = time(NULL);

	for (int i = 0; i < 4; i++)
		clients[i] = new_client(client_channel, RDMA_PS_TCP, host4, port_of(listener));
	/* The last repeats the first's QP: its rejection shows that the third has arrived. */
	for (int i = 0; i < 4; i++) {
		MUST(!rdma_connect(clients[i], &(struct rdma_conn_param){ .qp_num = 100 + i % 3 }));
		MUST(is_readable(server_channel->fd, WAIT_MS));
	}
	MUST(client_sees() == clients[3]);
	usleep(300000);
	for (int i = 0; i < 3; i++)
		servers[i] = server_sees();
	printf("  the third had to come again: %d\n", time(NULL) - start >= 3);
	show_pending("client", client_channel);
	for (int i = 0; i < 4; i++)
		drop(clients[i]);
	for (int i = 0; i < 3; i++)
		drop(servers[i]);
	drop(listener);

	printf("  of a datagram service:\n");
	listener = new_listener(server_channel, RDMA_PS_UDP, host4, 1);
	for (int i = 0; i < 2; i++) {
		clients[i] = new_client(client_channel, RDMA_PS_UDP, host4, port_of(listener));
		MUST(!rdma_connect(clients[i], NULL) && is_readable(server_channel->fd, WAIT_MS));
	}
	MUST(client_sees() == clients[1]);
	drop(clients[0]);
	drop(clients[1]);
	drop(listener);
}

static void oversized_data(void)
{
	struct pair pair = prepare_pair(host4, RDMA_PS_TCP);

	give_qp(pair.client);
	SHOW(rdma_connect(pair.client, WITH_DATA(255)));
	SHOW(rdma_connect(pair.client, WITH_DATA(57)));
	SHOW(rdma_connect(pair.client, WITH_DATA(1)));
	pair.server = server_sees();
	give_qp(pair.server);
	SHOW(rdma_accept(pair.server, WITH_DATA(197)));
	client_sees();
	printf("  state: %d\n", query(pair.server->qp).qp_state);
	destroy_pair(&pair);
}

static void both_disconnect(void)
{
	struct pair pair = connected(host4, RDMA_PS_TCP);

	SHOW(rdma_disconnect(pair.client));
	SHOW(rdma_disconnect(pair.server));
	client_sees();
	server_sees();
	destroy_pair(&pair);
}

static void timewait(void)
{
	struct pair pair = prepare_pair(host4, RDMA_PS_TCP);
	struct rdma_event_channel *channels[] = { client_channel, server_channel };
	uint8_t timeout = 12, service = 0x60;
	struct rdma_cm_event *event;

	drop(pair.client);
	pair.client = new_id(client_channel, RDMA_PS_TCP);
	SHOW(rdma_set_option(pair.client, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1));
	SHOW(rdma_set_option(pair.client, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &service, 1));
	MUST(!rdma_resolve_addr(pair.client, NULL, at(host4, port_of(pair.listener)), WAIT_MS));
	client_sees();
	MUST(!rdma_resolve_route(pair.client, WAIT_MS));
	client_sees();
	give_qp(pair.client);
	MUST(!rdma_connect(pair.client, NULL));
	pair.server = server_sees();
	give_qp(pair.server);
	MUST(!rdma_accept(pair.server, NULL));
	client_sees();
	server_sees();
	printf("  timeout=%d, traffic classes %#x and %#x\n", query(pair.client->qp).timeout,
	       pair.client->route.path_rec->traffic_class,
	       pair.server->route.path_rec->traffic_class);
	MUST(!rdma_disconnect(pair.server));
	client_sees();
	MUST(!rdma_disconnect(pair.client));
	server_sees();
	for (int i = 0; i < 2; i++) {
		MUST(is_readable(channels[i]->fd, WAIT_MS) &&
		     !rdma_get_cm_event(channels[i], &event));
		show_event(i ? "server" : "client", event);
		rdma_ack_cm_event(event);
	}
	destroy_pair(&pair);
}

static void destroy_with_events_pending(void)
{
	struct pair pair = prepare_pair(host4, RDMA_PS_TCP);
	struct rdma_cm_event *event;

	printf("  a listener with a request:\n");
	MUST(!rdma_connect(pair.client, &(struct rdma_conn_param){ .qp_num = 5 }));
	MUST(is_readable(server_channel->fd, WAIT_MS));
	drop(pair.listener);
	show_pending("server", server_channel);
	MUST(is_readable(client_channel->fd, WAIT_MS));
	drop(pair.client);
	show_pending("client", client_channel);
	MUST(!fcntl(client_channel->fd, F_SETFL, O_NONBLOCK));
	SHOW(rdma_get_cm_event(client_channel, &event));

	printf("  a request that is not answered:\n");
	pair = requested(host4, RDMA_PS_TCP);
	drop(pair.server);
	pair.server = NULL;
	client_sees();
	destroy_pair(&pair);

	printf("  a client with the reply:\n");
	pair = requested(host4, RDMA_PS_TCP);
	MUST(!rdma_accept(pair.server, NULL) && is_readable(client_channel->fd, WAIT_MS));
	drop(pair.client);
	pair.client = NULL;
	server_sees();
	destroy_pair(&pair);

	printf("  a connection, after its listener:\n");
	pair = connected(host4, RDMA_PS_TCP);
	drop(pair.listener);
	exchange(&pair);
	drop(pair.server);
	client_sees();
	drop(pair.client);
}

static void show_attributes(const char *side, struct rdma_cm_id *id)
{
	printf("  %s's masks:", side);
	for (int state = IBV_QPS_RESET; state <= IBV_QPS_RTS; state++) {
		struct ibv_qp_attr attributes = { .qp_state = state };
		int mask;

		if (rdma_init_qp_attr(id, &attributes, &mask))
			printf(" none");
		else if (state == IBV_QPS_RTR)
			printf(" %#x(to %u)", mask, attributes.dest_qp_num);
		else
			printf(" %#x", mask);
	}
	printf("\n");
}

static void show_ece(struct rdma_cm_id *id)
{
	struct ibv_ece ece = { 0 };

	MUST(!rdma_get_remote_ece(id, &ece));
	printf("  remote ECE: %#x %#x\n", ece.vendor_id, ece.options);
}

static void no_qp(void)
{
	struct pair pair = prepare_pair(host4, RDMA_PS_TCP);

	show_attributes("client", pair.client);
	SHOW(rdma_set_local_ece(pair.client, &(struct ibv_ece){ 0, 1, 0 }));
	MUST(!rdma_set_local_ece(pair.client, &(struct ibv_ece){ 0x123456, 0x89abcdef, 0 }));
	MUST(!rdma_connect(pair.client, &(struct rdma_conn_param){ .qp_num = 11, .srq = 1 }));
	pair.server = server_sees();
	show_ece(pair.server);
	show_attributes("client", pair.client);
	show_attributes("server", pair.server);
	MUST(!rdma_set_local_ece(pair.server, &(struct ibv_ece){ 0x123456, 7, 0 }));
	MUST(!rdma_accept(pair.server, &(struct rdma_conn_param){ .qp_num = 22 }));
	client_sees();
	show_ece(pair.client);
	show_attributes("client", pair.client);
	show_pending("server", server_channel);
	SHOW(rdma_establish(pair.client));
	server_sees();
	show_pending("client", client_channel);
	SHOW(rdma_establish(pair.client));
	destroy_pair(&pair);
}

static void late_decisions(void)
{
	struct rdma_conn_param param = { .qp_num = 33 }, answer = { .qp_num = 44 };

	for (int notified = 0; notified < 2; notified++) {
		struct pair pair = prepare_pair(host4, RDMA_PS_TCP);

		MUST(!rdma_connect(pair.client, &param));
		pair.server = server_sees();
		SHOW(rdma_notify(pair.server, IBV_EVENT_COMM_EST));
		MUST(!rdma_accept(pair.server, &answer));
		client_sees();
		if (notified) {
			SHOW(rdma_notify(pair.server, IBV_EVENT_COMM_EST));
			server_sees();
		}
		SHOW(rdma_reject(pair.client, pattern, 9));
		server_sees();
		destroy_pair(&pair);
	}
}

static void stale_qp(void)
{
	struct pair pair = connected(host4, RDMA_PS_TCP);
	struct rdma_conn_param again = { .qp_num = pair.client->qp->qp_num };
	struct rdma_cm_id *second = new_client(NULL, RDMA_PS_TCP, host4, port_of(pair.listener));

	SHOW(rdma_connect(second, &again));
	show_event("second", second->event);
	client_sees();
	drop(second);
	destroy_pair(&pair);
}

static void migration(void)
{
	struct pair pair = requested(host4, RDMA_PS_TCP);

	MUST(!rdma_accept(pair.server, NULL) && is_readable(client_channel->fd, WAIT_MS));
	SHOW(rdma_migrate_id(pair.client, server_channel));
	show_pending("client", client_channel);
	MUST(server_sees() == pair.client && server_sees() == pair.server);
	SHOW(rdma_migrate_id(pair.client, NULL));
	MUST(!rdma_disconnect(pair.server));
	SHOW(rdma_disconnect(pair.client));
	show_event("client", pair.client->event);
	server_sees();
	SHOW(rdma_migrate_id(pair.client, client_channel));
	MUST(!pair.client->event && pair.client->channel == client_channel);
	destroy_pair(&pair);
}

const struct scenario connection_scenarios[] = {
	{ "a connection's whole life", whole_life },
	{ "IPv6, and the IB port space", other_families_and_spaces },
	{ "numbers of reads", too_many_reads },
	{ "no listener", no_listener },
	{ "rejection with private data", rejection },
	{ "a full backlog", full_backlog },
	{ "oversized private data", oversized_data },
	{ "both sides disconnect at once", both_disconnect },
	{ "options, and the end of timewait", timewait },
	{ "destroying with events pending", destroy_with_events_pending },
	{ "no QP on the id, and ECE", no_qp },
	{ "the client rejects the reply", late_decisions },
	{ "a QP that is connected already", stale_qp },
	{ "migration", migration },
	{ 0 },
};
