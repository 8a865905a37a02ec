/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What the lender refuses of the connection manager, and its parser of commands. This runs in a
 * guest as root, with a root lender, so that neither has a privilege to spare by accident.
 */
#include <sched.h>
#include <signal.h>

#include "rig.h"

#include <infiniband/anyverbs.h>

#include "tests/cm/common.h"
#include "tests/harness/setup.h"

#define HOST "192.0.2.2"
#define NOBODY 65534

static const struct {
	uint32_t number;
	uint16_t size;
	uint16_t id_at;
} commands[] = {
#define COMMAND(name, type, id)                                                         \
	{                                                                               \
		RDMA_USER_CM_CMD_##name, sizeof(struct type), offsetof(struct type, id) \
	}
	COMMAND(MIGRATE_ID, rdma_ucm_migrate_id, id),
	COMMAND(SET_OPTION, rdma_ucm_set_option, id),
	COMMAND(BIND, rdma_ucm_bind, id),
	COMMAND(LISTEN, rdma_ucm_listen, id),
	COMMAND(RESOLVE_ADDR, rdma_ucm_resolve_addr, id),
	COMMAND(RESOLVE_ROUTE, rdma_ucm_resolve_route, id),
	COMMAND(QUERY, rdma_ucm_query, id),
	COMMAND(QUERY_ROUTE, rdma_ucm_query, id),
	COMMAND(INIT_QP_ATTR, rdma_ucm_init_qp_attr, id),
	COMMAND(CONNECT, ucma_connect, id),
	COMMAND(ACCEPT, ucma_accept, reply.id),
	COMMAND(REJECT, ucma_reject, id),
	COMMAND(NOTIFY, rdma_ucm_notify, id),
	COMMAND(DISCONNECT, rdma_ucm_disconnect, id),
	COMMAND(JOIN_MCAST, rdma_ucm_join_mcast, id),
	COMMAND(LEAVE_MCAST, rdma_ucm_destroy_id, id),
	COMMAND(DESTROY_ID, rdma_ucm_destroy_id, id),
};

#define HEAD offsetof(struct lend_cm_request, body)

static const struct lend_cm_request open_channel = { .type = LEND_CM_OPEN_CHANNEL };
static const struct lend_cm_request create_id = {
	LEND_CM_COMMAND,
	.header = { RDMA_USER_CM_CMD_CREATE_ID, sizeof(struct rdma_ucm_create_id),
		    sizeof(uint32_t) },
	/* A uid, without which the kernel reports no events, and the port space. */
	.body = { 1, [16] = RDMA_PS_TCP & 0xff, RDMA_PS_TCP >> 8 },
};

static int submit(int session, const struct lend_cm_request *request)
{
	return raw_exchange(session, request, HEAD + request->header.in, NULL);
}

/* A connection that has channel 0, whose events nobody reads. */
static int new_session(void)
{
	int session = raw_ask(LEND_CM, ""), events;

	MUST(session >= 0 && !raw_exchange(session, &open_channel, HEAD, &events) && events >= 0);
	lend_set_timeout(session, 60);
	return session;
}

static uint32_t new_handle(int session)
{
	uint32_t handle;

	MUST(!submit(session, &create_id));
	memcpy(&handle, answer.reason, sizeof(handle));
	return handle;
}

static struct lend_cm_request request_for(size_t row, uint32_t handle)
{
	struct lend_cm_request request = { LEND_CM_COMMAND, .header = { commands[row].number,
									commands[row].size, 0 } };

	memcpy(request.body + commands[row].id_at, &handle, sizeof(handle));
	return request;
}

static size_t row_of(uint32_t number)
{
	size_t row = 0;

	while (commands[row].number != number)
		row++;
	return row;
}

static struct lend_cm_request resolution_for(uint32_t handle, const char *host)
{
	struct lend_cm_request request = request_for(row_of(RDMA_USER_CM_CMD_RESOLVE_ADDR), handle);
	struct rdma_ucm_resolve_addr body = { handle, 1000,
					      .dst_size = sizeof(struct sockaddr_in) };

	memcpy(&body.dst_addr, at(host, 7000), body.dst_size);
	memcpy(request.body, &body, sizeof(body));
	return request;
}

static bool error_has(const char *words)
{
	return strstr(anyverbs_last_error(), words);
}

static void a_connection_works(void)
{
	struct rdma_event_channel *channel = MUST(rdma_create_event_channel());
	struct rdma_cm_id *listener = new_listener(channel, RDMA_PS_TCP, HOST, 0), *server;
	struct rdma_cm_id *client = new_client(channel, RDMA_PS_TCP, HOST, port_of(listener));

	give_qp(client);
	MUST(!rdma_connect(client, NULL));
	server = await(channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	give_qp(server);
	MUST(!rdma_accept(server, NULL));
	await(channel, RDMA_CM_EVENT_ESTABLISHED);
	await(channel, RDMA_CM_EVENT_ESTABLISHED);
	drop(client);
	drop(server);
	drop(listener);
	rdma_destroy_event_channel(channel);
}

static int set_controlled_qkey(void)
{
	struct ibv_context *context = MUST(setup_open("rxe0"));
	struct ibv_cq *cq = MUST(ibv_create_cq(context, 1, NULL, NULL, 0));
	struct ibv_qp *qp =
		setup_qp(MUST(ibv_alloc_pd(context)), IBV_QPT_UD, cq, cq, small_qp(IBV_QPT_UD).cap);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = 0x80010000 };

	return ibv_modify_qp(qp, &attr, setup_mask(IBV_QPT_UD, IBV_QPS_INIT));
}

static void no_privilege_is_lent(void)
{
	struct rdma_cm_id *id;

	lender_start("--allow=nobody");
	id = new_id(NULL, RDMA_PS_TCP);
	MUST(rdma_bind_addr(id, at(HOST, 1023)) && errno == EACCES && error_has("no capability"));
	MUST(rdma_resolve_addr(id, at(HOST, 80), at(HOST, 7000), 1000) && errno == EACCES);
	MUST(!rdma_bind_addr(id, at(HOST, 1024)));
	/* The lender's user could, and a borrower's own capabilities still count for its Q_Keys. */
	borrow(false);
	MUST(!rdma_bind_addr(new_id(NULL, RDMA_PS_TCP), at(HOST, 1023)));
	borrow(true);
	MUST(!set_controlled_qkey());
	MUST(!seteuid(NOBODY) && set_controlled_qkey() == EPERM && !seteuid(0));
	lender_stop(SIGTERM);
}

static void commands_are_checked(void)
{
	struct lend_cm_request request;
	uint32_t theirs, ours;
	int owner, other;

	lender_start(NULL);
	owner = new_session();
	other = new_session();
	theirs = new_handle(owner);
	ours = new_handle(other);
	for (size_t row = 0; row < ARRAY_SIZE(commands); row++) {
		request = request_for(row, theirs);
		MUST(submit(other, &request) == ENOENT && reason_has("no such id"));
		request = request_for(row, ours);
		request.header.in--;
		MUST(submit(other, &request) == EMSGSIZE && reason_has("wrong size"));
		request.header.in += 2;
		MUST(submit(other, &request) == EMSGSIZE);
		request.header.in--;
		MUST(raw_exchange(other, &request, HEAD + request.header.in - 1, NULL) == EMSGSIZE);
		request.header.out = LEND_RESPONSE_SIZE + 1;
		MUST(submit(other, &request) == EMSGSIZE);
		request.channel = 1;
		MUST(submit(other, &request) == EBADF);
	}
	request = request_for(row_of(RDMA_USER_CM_CMD_LISTEN), theirs);
	MUST(!submit(owner, &request));

	/* A value that is longer than what came would be read from the lender's memory. */
	request = request_for(row_of(RDMA_USER_CM_CMD_SET_OPTION), ours);
	request.body[offsetof(struct rdma_ucm_set_option, optlen)] = 1;
	MUST(submit(other, &request) == EMSGSIZE);
	request.header.in++;
	MUST(!submit(other, &request));
	request.header.cmd = RDMA_USER_CM_CMD_GET_EVENT;
	MUST(submit(other, &request) == ENOSYS && reason_has("does not relay"));
	MUST(raw_exchange(other, &answer, sizeof(request) + 1, NULL) == EMSGSIZE);
	MUST(reason_has("limited to 1024 bytes"));
	lender_stop(SIGTERM);
}

/* Sends @request @count times, without waiting for each reply. */
static void repeat(int session, const struct lend_cm_request *request, int count, bool brings_fd)
{
	for (int sent = 0, received = 0; received < count; received++) {
		int fd = -1;

		for (; sent < min(count, received + 16); sent++)
			MUST(unix_send(session, request, HEAD + request->header.in, NULL, 0, 0) >
			     0);
		MUST(unix_receive(session, &answer, sizeof(answer), &fd, brings_fd, 0) > 0);
		MUST(!answer.status.error || !reason_has("no refusal"));
		if (brings_fd)
			close(fd);
	}
}

static void ids_and_channels_are_limited(void)
{
	struct lend_cm_request request;
	uint32_t handle;
	int session;

	lender_start(NULL);
	session = new_session();
	handle = new_handle(session);
	repeat(session, &create_id, LEND_MAX_IDS - 1, false);
	MUST(submit(session, &create_id) == EMFILE && reason_has("limit of 16384 ids"));
	request = request_for(row_of(RDMA_USER_CM_CMD_JOIN_MCAST), handle);
	MUST(submit(session, &request) == EMFILE);
	request = request_for(row_of(RDMA_USER_CM_CMD_DESTROY_ID), handle);
	request.header.out = sizeof(uint32_t);
	MUST(!submit(session, &request) && !submit(session, &create_id));

	repeat(session, &open_channel, LEND_MAX_CHANNELS - 1, true);
	MUST(submit(session, &open_channel) == EMFILE && reason_has("limit of 4096 channels"));
	a_connection_works();
	lender_stop(SIGTERM);
}

static void a_stalled_borrower_harms_no_other(void)
{
	int deaf, flooding;

	lender_start(NULL);
	deaf = new_session();
	for (int i = 0; i < 50; i++) {
		struct lend_cm_request request = resolution_for(new_handle(deaf), HOST);

		MUST(!submit(deaf, &request));
	}
	/* It reads no reply either, so its worker stalls, and then its own socket fills. */
	flooding = new_session();
	for (int i = 0; i < 2; i++, usleep(100000))
		while (unix_send(flooding, &open_channel, HEAD, NULL, 0, MSG_DONTWAIT) > 0)
			;
	MUST(errno == EAGAIN);
	a_connection_works();
	new_handle(deaf);
	lender_stop(SIGTERM);
}

/* The script that runs this has made rxe1, at this address. */
static void other_devices_are_withheld(void)
{
	static const char other[] = "198.51.100.2";
	struct rdma_event_channel *channel, *direct;
	struct rdma_cm_id *id, *listener, *client;
	struct lend_cm_request request;
	struct rdma_cm_event *event;
	uint32_t handle;
	int session;

	lender_start("--device=rxe0");
	MUST(!setup_open("rxe1") && errno == ENODEV);
	channel = MUST(rdma_create_event_channel());
	id = new_id(channel, RDMA_PS_TCP);
	MUST(rdma_bind_addr(id, at(other, 7000)) && errno == ENODEV && error_has("not lent"));
	MUST(rdma_resolve_addr(id, at(other, 0), at(other, 7000), 1000) && errno == ENODEV);
	MUST(!rdma_resolve_addr(id, NULL, at(other, 7000), 1000));
	event = next_event(channel);
	MUST(event->event == RDMA_CM_EVENT_ADDR_ERROR && event->status == -ENODEV);
	a_connection_works();

	/* One that does not wait for that event gets no further. */
	session = new_session();
	handle = new_handle(session);
	request = resolution_for(handle, other);
	MUST(!submit(session, &request));
	request = request_for(row_of(RDMA_USER_CM_CMD_QUERY_ROUTE), handle);
	request.header.out = sizeof(struct ucma_route);
	EVENTUALLY(submit(session, &request) == ENODEV);
	request = request_for(row_of(RDMA_USER_CM_CMD_RESOLVE_ROUTE), handle);
	MUST(submit(session, &request) == ENODEV && reason_has("not lent"));

	listener = new_listener(channel, RDMA_PS_TCP, "0.0.0.0", 0);
	borrow(false);
	direct = MUST(rdma_create_event_channel());
	client = new_client(direct, RDMA_PS_TCP, other, port_of(listener));
	give_qp(client);
	MUST(!rdma_connect(client, NULL));
	await(direct, RDMA_CM_EVENT_REJECTED);
	MUST(!is_readable(channel->fd, 0));
	lender_stop(SIGTERM);
}

static void next_hops_are_the_hosts(void)
{
	uint8_t direct[ETHERNET_LL_SIZE] = { 0 }, lent[ETHERNET_LL_SIZE] = { 1 };
	struct ibv_context *context;
	struct ibv_ah_attr path;
	uint16_t vlan = 0;

	lender_start(NULL);
	borrow(false);
	context = MUST(setup_open("rxe0"));
	path = setup_path(context, 1);
	MUST(!ibv_resolve_eth_l2_from_gid(context, &path, direct, NULL));
	MUST(!unshare(CLONE_NEWNET));
	borrow(true);
	context = MUST(setup_open("rxe0"));
	MUST(!ibv_resolve_eth_l2_from_gid(context, &path, lent, &vlan) && vlan == 0xffff);
	MUST(!memcmp(direct, lent, sizeof(lent)));
	lender_stop(SIGTERM);
}

static void every_fuzzed_command_is_answered(void)
{
	int accepted = 0, rounds = 2000, session = -1;
	uint32_t handles[4];

	lender_start("--device=rxe0");
	for (int i = 0; i < rounds; i++) {
		size_t row = random_below(ARRAY_SIZE(commands) + 2);
		struct lend_cm_request request;
		uint32_t *handle;

		if (i % 500 == 0) {
			close(session);
			session = new_session();
			for (size_t j = 0; j < ARRAY_SIZE(handles); j++)
				handles[j] = new_handle(session);
		}
		handle = &handles[random_below(ARRAY_SIZE(handles))];
		if (row == ARRAY_SIZE(commands)) {
			if (!submit(session, &create_id))
				memcpy(handle, answer.reason, sizeof(*handle));
			else
				submit(session, &open_channel);
			continue;
		}
		request = row < ARRAY_SIZE(commands) ? request_for(row, *handle)
						     : resolution_for(*handle, HOST);
		request.header.out = random_below(2) ? 0 : random_below(512);
		if (random_below(4))
			mutate(request.body, request.header.in);
		if (!random_below(8))
			mutate(&request, HEAD);
		accepted += !raw_exchange(session, &request,
					  min(HEAD + request.header.in, sizeof(request)), NULL);
	}
	printf("%d of %d were carried out\n", accepted, rounds);
	MUST(accepted > rounds / 50 && accepted < rounds / 2);
	close(session);
	lender_await_rest();
	a_connection_works();
	lender_stop(SIGTERM);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO(no_privilege_is_lent),
		SCENARIO(commands_are_checked),
		SCENARIO(ids_and_channels_are_limited),
		SCENARIO(a_stalled_borrower_harms_no_other),
		SCENARIO(other_devices_are_withheld),
		SCENARIO(next_hops_are_the_hosts),
		SCENARIO(every_fuzzed_command_is_answered),
	};

	return run_scenarios(scenarios, ARRAY_SIZE(scenarios), argv + 1);
}
