/* SPDX-License-Identifier: BSD-2-Clause */
/* What only the software back end has: addresses, ports, forks, and peers that misbehave. */
#include <glob.h>

#include "librdmacm/soft/unix.h"
#include "tests/cm/library.h"
#include "tests/harness/timing.h"
#include "util/unix_socket.h"

static void all_of_loopback_is_local(void **state)
{
	struct rdma_cm_id *first = new_listener(servers, RDMA_PS_TCP, "127.1.2.3", 0), *server;
	struct rdma_cm_id *client = new_client(clients, RDMA_PS_TCP, "127.1.2.3", port_of(first));
	struct rdma_cm_id *second = new_id(clients, RDMA_PS_TCP);

	assert_null(first->verbs);
	assert_string_equal(device_of(client), "soft0");
	assert_false(rdma_bind_addr(second, at(LOOPBACK, port_of(first))) ||
		     rdma_listen(second, 0));
	give_qp(client);
	assert_false(rdma_connect(client, NULL));
	server = await(servers, RDMA_CM_EVENT_CONNECT_REQUEST);
	give_qp(server);
	assert_false(rdma_accept(server, NULL));
	await(clients, RDMA_CM_EVENT_ESTABLISHED);
	drop(client);
	drop(server);
	drop(first);
	drop(second);
}

static void unreachable_hosts_and_low_ports_are_refused(void **state)
{
	struct rdma_cm_id *id = new_id(clients, RDMA_PS_TCP),
			  *mapped = new_id(clients, RDMA_PS_TCP);

	assert_refused(rdma_bind_addr(id, at(LOOPBACK, 80)), EACCES, "CAP_NET_BIND_SERVICE");
	assert_refused(rdma_resolve_addr(id, NULL, at("203.0.113.1", 9), WAIT_MS), ENETUNREACH,
		       "203.0.113.1:9");
	assert_refused(rdma_resolve_addr(mapped, NULL, at("::ffff:192.0.2.2", 9), WAIT_MS),
		       EADDRNOTAVAIL, "as AF_INET");
	drop(mapped);
	assert_false(rdma_resolve_addr(id, NULL, at("192.0.2.2", 9), WAIT_MS));
	await(clients, RDMA_CM_EVENT_ADDR_RESOLVED);
	drop(id);
}

static struct rdma_cm_id *new_endpoint(int flags, enum ibv_qp_type type, uint16_t port)
{
	struct rdma_addrinfo info = { .ai_flags = flags,
				      .ai_qp_type = type,
				      .ai_port_space = RDMA_PS_IB,
				      .ai_src_addr = at(LOOPBACK, 0),
				      .ai_dst_addr = at(LOOPBACK, port) };
	struct rdma_cm_id *id;

	assert_false(rdma_create_ep(&id, &info, NULL, NULL));
	assert_false(rdma_migrate_id(id, flags ? servers : clients));
	return id;
}

static void connect_types(enum ibv_qp_type active, enum ibv_qp_type passive)
{
	struct rdma_cm_id *listener = new_endpoint(RAI_PASSIVE, passive, 0), *client, *server;
	struct ibv_srq_init_attr srq = { .attr = { .max_wr = 4, .max_sge = 1 } };

	assert_false(rdma_listen(listener, 0));
	client = new_endpoint(0, IBV_QPT_RC, port_of(listener));
	assert_false(connect_bare(client));
	assert_int_equal(next_status(clients, RDMA_CM_EVENT_REJECTED), REJ_CONSUMER_DEFINED);
	drop(client);

	client = new_endpoint(0, active, port_of(listener));
	give_qp(client);
	assert_false(rdma_connect(client, NULL));
	server = await(servers, RDMA_CM_EVENT_CONNECT_REQUEST);
	assert_false(passive == IBV_QPT_XRC_RECV && rdma_create_srq(server, NULL, &srq));
	give_qp(server);
	assert_false(rdma_accept(server, NULL));
	await(clients, RDMA_CM_EVENT_ESTABLISHED);
	await(servers, RDMA_CM_EVENT_ESTABLISHED);
	assert_false(rdma_disconnect(client));
	await(servers, RDMA_CM_EVENT_DISCONNECTED);
	rdma_destroy_ep(client);
	rdma_destroy_ep(server);
	rdma_destroy_ep(listener);
}

static void unreliable_qps_connect(void **state)
{
	connect_types(IBV_QPT_UC, IBV_QPT_UC);
}

static void xrc_qps_connect(void **state)
{
	struct ibv_context **devices = rdma_get_devices(NULL);
	struct ibv_device_attr device;

	assert_false(ibv_query_device(devices[0], &device));
	rdma_free_devices(devices);
	if (!(device.device_cap_flags & IBV_DEVICE_XRC)) {
		print_message("the device has no XRC\n");
		skip();
	}
	connect_types(IBV_QPT_XRC_SEND, IBV_QPT_XRC_RECV);
}

static void a_service_may_listen_a_moment_late(void **state)
{
	for (int datagram = 0; datagram < 2; datagram++) {
		enum rdma_port_space space = datagram ? RDMA_PS_UDP : RDMA_PS_TCP;
		struct rdma_cm_id *listener = new_id(servers, space), *server;
		struct rdma_cm_id *client = new_client(clients, space, LOOPBACK, 7002);
		double start;

		assert_false(rdma_bind_addr(listener, at(LOOPBACK, 7002)));
		assert_false(connect_bare(client) || rdma_listen(listener, 0));
		server = await(servers, RDMA_CM_EVENT_CONNECT_REQUEST);
		drop(client);
		drop(server);
		drop(listener);

		client = new_client(clients, space, LOOPBACK, 7002);
		start = seconds_now();
		assert_false(connect_bare(client));
		assert_int_equal(next_status(clients, datagram ? RDMA_CM_EVENT_UNREACHABLE
							       : RDMA_CM_EVENT_REJECTED),
				 datagram ? SIDR_UNSUPPORTED : REJ_INVALID_SERVICE_ID);
		assert_true(seconds_now() - start > 0.25);
		drop(client);
	}
}

/* The kernel searches the locks of a file one by one. */
static void ports_take_few_locks(void **state)
{
	struct rdma_cm_id *ids[1000];
	int locks = 0;
	char line[256];
	glob_t files;

	for (size_t i = 0; i < ARRAY_SIZE(ids); i++)
		ids[i] = new_client(clients, RDMA_PS_TCP, LOOPBACK, 9);
	assert_false(glob("/proc/self/fdinfo/*", 0, NULL, &files));
	for (size_t i = 0; i < files.gl_pathc; i++) {
		FILE *file = fopen(files.gl_pathv[i], "r");

		while (file && fgets(line, sizeof(line), file))
			locks += !strncmp(line, "lock:", 5);
		if (file)
			fclose(file);
	}
	globfree(&files);
	assert_in_range(locks, 1, 20);
	for (size_t i = 0; i < ARRAY_SIZE(ids); i++)
		drop(ids[i]);
}

/* Says whether it got the port, and holds it until @end closes. */
static void race_for(uint16_t port, int racer, int start, int outcome, int end)
{
	struct rdma_cm_id *id = new_id(NULL, RDMA_PS_TCP);
	char won;

	MUST(read(start, &won, 1) == 0);
	won = (char)!rdma_bind_addr(id, at(racer % 2 ? "0.0.0.0" : LOOPBACK, port));
	MUST(write(outcome, &won, 1) == 1 && read(end, &won, 1) == 0);
	_exit(0);
}

static void one_process_wins_a_port(void **state)
{
	for (int round = 0; round < 10; round++) {
		int start[2], outcome[2], end[2], winners = 0;
		pid_t children[4];
		char won;

		MUST(!pipe(start) && !pipe(outcome) && !pipe(end));
		for (int i = 0; i < 4; i++) {
			children[i] = fork();
			if (children[i])
				continue;
			close(start[1]);
			close(end[1]);
			race_for(7000, i, start[0], outcome[1], end[0]);
		}
		close(start[1]);
		for (int i = 0; i < 4; i++) {
			MUST(is_readable(outcome[0], WAIT_MS) && read(outcome[0], &won, 1) == 1);
			winners += won;
		}
		close(end[1]);
		for (int i = 0; i < 4; i++)
			assert_int_equal(exit_status(children[i]), 0);
		assert_int_equal(winners, 1);
		MUST(!close(start[0]) && !close(outcome[0]) && !close(outcome[1]) &&
		     !close(end[0]));
	}
}

/* The child takes over a port through which the parent still has a socket to itself. */
static void a_forked_child_starts_afresh(void **state)
{
	struct rdma_cm_id *listener = new_listener(servers, RDMA_PS_TCP, LOOPBACK, 0), *server;
	struct rdma_cm_id *client = new_client(clients, RDMA_PS_TCP, LOOPBACK, port_of(listener));
	uint16_t port = port_of(listener);
	struct rdma_cm_id *second;
	int ready[2];
	pid_t child;

	MUST(!connect_bare(client) && !pipe(ready));
	server = await(servers, RDMA_CM_EVENT_CONNECT_REQUEST);
	drop(listener);
	child = fork();
	if (!child) {
		MUST(rdma_accept(server, NULL) == -1 && errno == EACCES);
		drop(server);
		drop(client);
		listener = new_id(NULL, RDMA_PS_TCP);
		MUST(!rdma_bind_addr(listener, at(LOOPBACK, port)) && !rdma_listen(listener, 0));
		MUST(write(ready[1], "", 1) == 1 && !rdma_get_request(listener, &server));
		_exit(rdma_reject_ece(server, NULL, 0));
	}
	assert_true(is_readable(ready[0], WAIT_MS));
	second = new_client(clients, RDMA_PS_TCP, LOOPBACK, port);
	assert_false(connect_bare(second));
	assert_int_equal(next_status(clients, RDMA_CM_EVENT_REJECTED),
			 REJ_VENDOR_OPTION_NOT_SUPPORTED);
	assert_int_equal(exit_status(child), 0);
	assert_false(rdma_accept(server, &(struct rdma_conn_param){ .qp_num = 9 }));
	await(clients, RDMA_CM_EVENT_CONNECT_RESPONSE);
	drop(second);
	drop(client);
	drop(server);
	assert_false(close(ready[0]) || close(ready[1]));
}

/* A bare socket connected to a listener on loopback, or in the place of one. */
static int raw_socket(uint16_t port, bool listening)
{
	struct unix_address name =
		unix_address(UNIX_NAME_PREFIX "%x/" LOOPBACK ":%u", RDMA_PS_TCP, port);
	int fd = (listening ? unix_listen : unix_connect)(SOCK_SEQPACKET, &name);

	MUST(fd >= 0);
	return fd;
}

static void send_mad(int fd, const struct mad *message)
{
	struct frame frame = { FRAME_MAGIC, FRAME_VERSION, FRAME_MAD, { 0 } };

	mad_encode(message, frame.mad);
	assert_int_equal(send(fd, &frame, sizeof(frame), MSG_NOSIGNAL), sizeof(frame));
}

static ssize_t receive(int fd, struct frame *frame)
{
	assert_true(is_readable(fd, WAIT_MS));
	return recv(fd, frame, sizeof(*frame), 0);
}

static struct mad receive_mad(int fd)
{
	struct frame frame;
	struct mad message;

	assert_int_equal(receive(fd, &frame), sizeof(frame));
	assert_true(mad_decode(frame.mad, &message));
	return message;
}

static struct mad request_from(const char *source, uint16_t port)
{
	union address from = address_from(at(source, 5)), to = address_from(at(LOOPBACK, port));
	struct mad request = { .kind = MAD_REQ, .local_comm_id = 1, .qpn = 5, .mtu = IBV_MTU_1024 };

	mad_set_addresses(&request, RDMA_PS_TCP, &from, &to);
	return request;
}

static void other_versions_are_refused(void **state)
{
	struct rdma_cm_id *id = new_listener(servers, RDMA_PS_TCP, LOOPBACK, 0);
	const struct frame future = { FRAME_MAGIC, FRAME_VERSION + 1, FRAME_BAD_VERSION, { 0 } };
	int fd = raw_socket(port_of(id), false), accepted;
	struct frame frame;

	assert_int_equal(send(fd, &future, 8, 0), 8);
	assert_int_equal(receive(fd, &frame), sizeof(frame));
	assert_true(frame.kind == FRAME_BAD_VERSION && frame.version == FRAME_VERSION);
	assert_int_equal(receive(fd, &frame), 0);
	close(fd);
	drop(id);

	fd = raw_socket(7001, true);
	id = new_client(clients, RDMA_PS_TCP, LOOPBACK, 7001);
	assert_false(connect_bare(id));
	accepted = accept(fd, NULL, NULL);
	assert_int_equal(send(accepted, &future, sizeof(future), 0), sizeof(future));
	assert_int_equal(next_status(clients, RDMA_CM_EVENT_REJECTED), REJ_INVALID_CLASS_VERSION);
	assert_reason("another version");
	assert_false(close(accepted) || close(fd));
	drop(id);
}

/* This is how another host says that nobody listens. */
static void a_request_rejected_for_its_port_comes_again(void **state)
{
	struct rdma_cm_id *id = new_client(clients, RDMA_PS_TCP, LOOPBACK, 7003);
	int fd = raw_socket(7003, true);

	assert_false(connect_bare(id));
	for (int i = 0; i < 3; i++) {
		struct mad rej = { .kind = MAD_REJ,
				   .status =
					   i < 2 ? REJ_INVALID_SERVICE_ID : REJ_CONSUMER_DEFINED };
		int accepted;

		assert_true(is_readable(fd, WAIT_MS));
		accepted = accept(fd, NULL, NULL);
		rej.remote_comm_id = receive_mad(accepted).local_comm_id;
		send_mad(accepted, &rej);
		close(accepted);
	}
	assert_int_equal(next_status(clients, RDMA_CM_EVENT_REJECTED), REJ_CONSUMER_DEFINED);
	close(fd);
	drop(id);
}

static void a_request_is_validated(void **state)
{
	struct rdma_cm_id *listener = new_listener(servers, RDMA_PS_TCP, LOOPBACK, 0);
	struct mad request = request_from(LOOPBACK, port_of(listener));
	int fd = raw_socket(port_of(listener), false);
	struct frame frame;

	request.mtu = 9;
	send_mad(fd, &request);
	assert_int_equal(receive_mad(fd).status, REJ_INVALID_MTU);

	request = request_from("192.0.2.77", port_of(listener));
	send_mad(fd, &request);
	assert_true(is_readable(servers->fd, WAIT_MS));
	assert_false(rdma_write_cm_event(listener, RDMA_CM_EVENT_USER, 0, 0));
	await(servers, RDMA_CM_EVENT_USER);
	assert_int_equal(receive_mad(fd).kind, MAD_REJ);

	assert_int_equal(send(fd, "garbage", 7, 0), 7);
	assert_int_equal(receive(fd, &frame), 0);
	close(fd);
	drop(listener);
}

/* Each address has a socket of its own, as each client process would. */
static void a_crowd_waits_for_a_full_backlog(void **state)
{
	struct rdma_cm_id *listener = new_listener(servers, RDMA_PS_TCP, "0.0.0.0", 1), *crowd[200];
	struct unix_address name =
		unix_address(UNIX_NAME_PREFIX "%x/0.0.0.0:%u", RDMA_PS_TCP, port_of(listener));
	struct rdma_cm_id *server;
	struct frame frame;
	int fd;

	for (size_t i = 0; i < ARRAY_SIZE(crowd); i++) {
		char address[16];

		snprintf(address, sizeof(address), "127.0.1.%zu", i + 1);
		crowd[i] = new_client(clients, RDMA_PS_TCP, address, port_of(listener));
	}
	for (size_t i = 0; i < ARRAY_SIZE(crowd); i++)
		assert_false(connect_bare(crowd[i]));
	/* Sockets are accepted in order, so once this one has ended, all the crowd's were. */
	fd = unix_connect(SOCK_SEQPACKET, &name);
	assert_true(send(fd, "garbage", 7, 0) == 7 && !receive(fd, &frame) && !close(fd));
	/* The first has the backlog, and the second has lost its socket. */
	for (size_t i = 2; i < ARRAY_SIZE(crowd); i++)
		drop(crowd[i]);
	server = await(servers, RDMA_CM_EVENT_CONNECT_REQUEST);
	drop(crowd[0]);
	drop(server);
	server = await(servers, RDMA_CM_EVENT_CONNECT_REQUEST);
	assert_false(rdma_accept(server, &(struct rdma_conn_param){ .qp_num = 9 }));
	assert_ptr_equal(await(clients, RDMA_CM_EVENT_CONNECT_RESPONSE), crowd[1]);
	drop(crowd[1]);
	drop(server);
	drop(listener);
}

/* Peers hold idle sockets. One names another's connection, and floods without reading. */
static void a_misbehaving_peer_harms_no_other(void **state)
{
	struct rdma_cm_id *listener = new_listener(servers, RDMA_PS_TCP, LOOPBACK, 0), *server;
	struct mad request = request_from(LOOPBACK, port_of(listener)), reply;
	int client = raw_socket(port_of(listener), false), others[200];
	struct frame frame;

	request.local_cm_timeout = 24;
	send_mad(client, &request);
	server = await(servers, RDMA_CM_EVENT_CONNECT_REQUEST);
	assert_false(rdma_accept(server, &(struct rdma_conn_param){ .qp_num = 9 }));
	reply = receive_mad(client);
	for (int i = 0; i < 200; i++)
		others[i] = raw_socket(port_of(listener), false);
	assert_true(receive(others[0], &frame) == sizeof(frame) && frame.kind == FRAME_NO_ROOM);
	assert_int_equal(receive(others[0], &frame), 0);
	for (int i = 0; i < 5000; i++)
		send_mad(others[199], &(struct mad){ .kind = i % 2 ? MAD_REJ : MAD_DREQ,
						     .local_comm_id = 1,
						     .remote_comm_id = reply.local_comm_id,
						     .qpn = 9 });
	send_mad(client, &(struct mad){ .kind = MAD_RTU,
					.local_comm_id = 1,
					.remote_comm_id = reply.local_comm_id });
	await(servers, RDMA_CM_EVENT_ESTABLISHED);
	for (int i = 0; i < 200; i++)
		close(others[i]);
	assert_false(is_readable(servers->fd, 50));
	close(client);
	await(servers, RDMA_CM_EVENT_DISCONNECTED);
	drop(server);
	drop(listener);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		TEST(one_process_wins_a_port),
		TEST(all_of_loopback_is_local),
		TEST(unreachable_hosts_and_low_ports_are_refused),
		TEST(unreliable_qps_connect),
		TEST(xrc_qps_connect),
		TEST(a_service_may_listen_a_moment_late),
		TEST(a_crowd_waits_for_a_full_backlog),
		TEST(ports_take_few_locks),
		TEST(a_forked_child_starts_afresh),
		TEST(other_versions_are_refused),
		TEST(a_request_rejected_for_its_port_comes_again),
		TEST(a_request_is_validated),
		TEST(a_misbehaving_peer_harms_no_other),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
