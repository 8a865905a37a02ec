/* SPDX-License-Identifier: BSD-2-Clause */
/* Runs the scenarios and prints their trace: scenarios IPV4 IPV6 [NAME | !NAME] */
#include <arpa/inet.h>
#include <netdb.h>
#include <stdlib.h>

#include "tests/cm/trace.h"

const char *host4, *host6;
struct rdma_event_channel *server_channel, *client_channel;
uint8_t pattern[UINT8_MAX];

int show_result(const char *call, int result)
{
	printf("  %s: %s\n", call, result == -1 ? strerror(errno) : result ? "other" : "ok");
	return result;
}

static void show_address(const char *end, const struct sockaddr *address)
{
	char host[NI_MAXHOST], port[NI_MAXSERV];

	if (getnameinfo(address, sizeof(struct sockaddr_in6), host, sizeof(host), port,
			sizeof(port), NI_NUMERICHOST | NI_NUMERICSERV)) {
		printf(" %s=none", end);
		return;
	}
	printf(" %s=%s:%s", end,
	       !strcmp(host, host4)   ? "HOST4"
	       : !strcmp(host, host6) ? "HOST6"
				      : host,
	       strcmp(port, "0") ? "PORT" : "0");
}

void show_id(const char *name, struct rdma_cm_id *id)
{
	printf("  %s:", name);
	show_address("local", rdma_get_local_addr(id));
	show_address("peer", rdma_get_peer_addr(id));
	printf(" verbs=%d pd=%d port=%d paths=%d type=%d\n", !!id->verbs, !!id->pd, id->port_num,
	       id->route.num_paths, id->qp_type);
}

/* How much there is, how much of it is the pattern, and whether the rest is zeros. */
static void show_private_data(const uint8_t *data, int length)
{
	int matching = 0, end;

	while (matching < length && data[matching] == pattern[matching])
		matching++;
	for (end = matching; end < length && !data[end]; end++)
		;
	printf(" data=%d/%d%s", matching, length, end == length ? "" : "+garbage");
}

void show_event(const char *side, const struct rdma_cm_event *event)
{
	const struct rdma_conn_param *conn = &event->param.conn;
	const struct rdma_ud_param *ud = &event->param.ud;

	printf("  %s sees %s status=%d", side, rdma_event_str(event->event), event->status);
	show_private_data(conn->private_data, conn->private_data_len);
	if (event->id->qp_type == IBV_QPT_UD && ud->qp_num)
		printf(" qkey=%#x global=%d port=%d", ud->qkey, ud->ah_attr.is_global,
		       ud->ah_attr.port_num);
	else if (event->id->qp_type != IBV_QPT_UD && conn->qp_num)
		printf(" flow=%d retry=%d rnr=%d srq=%d", conn->flow_control, conn->retry_count,
		       conn->rnr_retry_count, conn->srq);
	printf("\n");
}

static struct rdma_cm_id *sees(const char *side, struct rdma_event_channel *channel)
{
	struct rdma_cm_event *event = next_event(channel);
	struct rdma_cm_id *id = event->id;

	show_event(side, event);
	rdma_ack_cm_event(event);
	return id;
}

struct rdma_cm_id *server_sees(void)
{
	return sees("server", server_channel);
}

struct rdma_cm_id *client_sees(void)
{
	return sees("client", client_channel);
}

void show_pending(const char *side, struct rdma_event_channel *channel)
{
	printf("  %s has %s event\n", side, is_readable(channel->fd, 0) ? "an" : "no");
}

struct pair prepare_pair(const char *host, enum rdma_port_space space)
{
	struct pair pair = { .listener = new_listener(server_channel, space, host, 0) };

	pair.client = new_client(client_channel, space, host, port_of(pair.listener));
	return pair;
}

void destroy_pair(struct pair *pair)
{
	drop(pair->client);
	drop(pair->server);
	drop(pair->listener);
}

static void carry(const char *way, struct rdma_cm_id *from, struct rdma_cm_id *to)
{
	char sent[] = "a message", received[32] = "";
	struct ibv_mr *source = rdma_reg_msgs(from, sent, sizeof(sent));
	struct ibv_mr *sink = rdma_reg_msgs(to, received, sizeof(received));
	struct ibv_wc send, receive;

	MUST(source && sink);
	MUST(!rdma_post_recv(to, received, received, sizeof(received), sink));
	MUST(!rdma_post_send(from, sent, sent, sizeof(sent), source, 0));
	MUST(rdma_get_send_comp(from, &send) == 1 && rdma_get_recv_comp(to, &receive) == 1);
	MUST(send.wr_id == (uintptr_t)sent && receive.wr_id == (uintptr_t)received);
	printf("  %s: \"%s\", statuses %d and %d\n", way, received, send.status, receive.status);
	MUST(!rdma_dereg_mr(source) && !rdma_dereg_mr(sink));
}

void exchange(const struct pair *pair)
{
	carry("to the server", pair->client, pair->server);
	carry("to the client", pair->server, pair->client);
}

static bool is_chosen(const char *name, const char *choice)
{
	return choice[0] == '!' ? strcmp(name, choice + 1) != 0 : strstr(name, choice) != NULL;
}

int main(int argc, char **argv)
{
	static const struct scenario *const groups[] = { connection_scenarios, address_scenarios,
							 death_scenarios, service_scenarios };

	if (argc < 3) {
		fprintf(stderr, "usage: %s IPV4 IPV6 [NAME]\n", argv[0]);
		return 2;
	}
	host4 = argv[1];
	host6 = argv[2];
	for (size_t i = 0; i < sizeof(pattern); i++)
		pattern[i] = i + 1;
	if (argc == 6)
		return act_as_peer(argv[3], strtol(argv[4], NULL, 10), strtol(argv[5], NULL, 10));
	setvbuf(stdout, NULL, _IOLBF, 0);
	for (size_t i = 0; i < sizeof(groups) / sizeof(groups[0]); i++) {
		for (const struct scenario *scenario = groups[i]; scenario->name; scenario++) {
			if (argc > 3 && !is_chosen(scenario->name, argv[3]))
				continue;
			printf("%s\n", scenario->name);
			server_channel = rdma_create_event_channel();
			client_channel = rdma_create_event_channel();
			MUST(server_channel && client_channel);
			scenario->run();
			rdma_destroy_event_channel(server_channel);
			rdma_destroy_event_channel(client_channel);
		}
	}
	return 0;
}
