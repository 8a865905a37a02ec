/* SPDX-License-Identifier: BSD-2-Clause */
/* What only the software back end has: its addresses, its ports, forks, and peers that misbehave.
 */
#include <stdio.h>
#include <sys/un.h>

#include "librdmacm/soft/local.h"
#include "tests/cm/library.h"

static void all_of_loopback_is_local(void **state)
{
	struct rdma_cm_id *first = new_listener(servers, RDMA_PS_TCP, "127.1.2.3", 0), *server;
	struct rdma_cm_id *client = new_client(clients, RDMA_PS_TCP, "127.1.2.3", port_of(first));
	struct rdma_cm_id *second = new_id(clients, RDMA_PS_TCP);

	assert_string_equal(ibv_get_device_name(first->verbs->device), "soft0");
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
	struct rdma_cm_id *id = new_id(clients, RDMA_PS_TCP);

	assert_refused(rdma_bind_addr(id, at(LOOPBACK, 80)), EACCES, "CAP_NET_BIND_SERVICE");
	assert_refused(rdma_resolve_addr(id, NULL, at("203.0.113.1", 9), WAIT_MS), ENETUNREACH,
		       "203.0.113.1:9");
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
	assert_int_equal(next_status(clients, RDMA_CM_EVENT_REJECTED), REJECT_BY_PROGRAM);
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

/* perftest's server does this between its two connections. */
static void a_service_may_listen_again_a_moment_late(void **state)
{
	struct rdma_cm_id *listener = new_listener(servers, RDMA_PS_TCP, LOOPBACK, 0);
	uint16_t port = port_of(listener);
	struct rdma_cm_id *client = new_client(clients, RDMA_PS_TCP, LOOPBACK, port), *server;

	assert_false(connect_bare(client));
	server = await(servers, RDMA_CM_EVENT_CONNECT_REQUEST);
	assert_false(rdma_accept(server, &(struct rdma_conn_param){ .qp_num = 9 }));
	await(clients, RDMA_CM_EVENT_CONNECT_RESPONSE);
	drop(server);
	drop(client);
	drop(listener);

	listener = new_id(servers, RDMA_PS_TCP);
	assert_false(rdma_bind_addr(listener, at(LOOPBACK, port)));
	client = new_client(clients, RDMA_PS_TCP, LOOPBACK, port);
	assert_false(connect_bare(client));
	assert_false(rdma_listen(listener, 0));
	server = await(servers, RDMA_CM_EVENT_CONNECT_REQUEST);
	drop(client);
	drop(server);
	drop(listener);

	client = new_client(clients, RDMA_PS_TCP, LOOPBACK, port);
	assert_false(connect_bare(client));
	assert_int_equal(next_status(clients, RDMA_CM_EVENT_REJECTED), REJECT_NO_SERVICE);
	drop(client);
}

/* Says whether it got the port, and holds it until @end closes. */
static void contend_for(uint16_t port, int contender, int start, int verdict, int end)
{
	struct rdma_cm_id *id = new_id(NULL, RDMA_PS_TCP);
	char won;

	MUST(read(start, &won, 1) == 0);
	won = (char)!rdma_bind_addr(id, at(contender % 2 ? "0.0.0.0" : LOOPBACK, port));
	MUST(write(verdict, &won, 1) == 1 && read(end, &won, 1) == 0);
	_exit(0);
}

static void one_process_wins_a_port(void **state)
{
	for (int round = 0; round < 10; round++) {
		int start[2], verdict[2], end[2], winners = 0;
		pid_t children[4];
		char won;

		MUST(!pipe(start) && !pipe(verdict) && !pipe(end));
		for (int i = 0; i < 4; i++) {
			children[i] = fork();
			if (children[i])
				continue;
			close(start[1]);
			close(end[1]);
			contend_for(7000, i, start[0], verdict[1], end[0]);
		}
		close(start[1]);
		for (int i = 0; i < 4; i++) {
			MUST(is_readable(verdict[0], WAIT_MS) && read(verdict[0], &won, 1) == 1);
			winners += won;
		}
		close(end[1]);
		for (int i = 0; i < 4; i++)
			assert_int_equal(exit_status(children[i]), 0);
		assert_int_equal(winners, 1);
		MUST(!close(start[0]) && !close(verdict[0]) && !close(verdict[1]) &&
		     !close(end[0]));
	}
}

/* The child takes over a port through which the parent still has a link to itself. */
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
	assert_int_equal(next_status(clients, RDMA_CM_EVENT_REJECTED), REJECT_VENDOR_OPTION);
	assert_int_equal(exit_status(child), 0);
	assert_false(rdma_accept(server, &(struct rdma_conn_param){ .qp_num = 9 }));
	await(clients, RDMA_CM_EVENT_CONNECT_RESPONSE);
	drop(second);
	drop(client);
	drop(server);
	assert_false(close(ready[0]) || close(ready[1]));
}

/* A bare socket at the door of a listener on loopback, or in the place of one. */
static int raw_socket(uint16_t port, bool listening)
{
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	socklen_t size = offsetof(struct sockaddr_un, sun_path) + 1 +
			 snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1,
				  LOCAL_NAME_PREFIX "%x/" LOOPBACK ":%u", RDMA_PS_TCP, port);
	int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);

	MUST(listening ? !bind(fd, (struct sockaddr *)&name, size) && !listen(fd, 1)
		       : !connect(fd, (struct sockaddr *)&name, size));
	return fd;
}

static void send_mad(int fd, const struct mad *message)
{
	struct frame frame = { LOCAL_MAGIC, LOCAL_VERSION, FRAME_MAD, { 0 } };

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
	struct mad request = { .kind = MAD_REQ, .sender = 1, .qpn = 5, .mtu = IBV_MTU_1024 };

	mad_set_addresses(&request, RDMA_PS_TCP, &from, &to);
	return request;
}

static void other_versions_are_refused(void **state)
{
	struct rdma_cm_id *id = new_listener(servers, RDMA_PS_TCP, LOOPBACK, 0);
	const struct frame future = { LOCAL_MAGIC, LOCAL_VERSION + 1, FRAME_REFUSED, { 0 } };
	int fd = raw_socket(port_of(id), false), link;
	struct frame frame;

	assert_int_equal(send(fd, &future, 8, 0), 8);
	assert_int_equal(receive(fd, &frame), sizeof(frame));
	assert_true(frame.kind == FRAME_REFUSED && frame.version == LOCAL_VERSION);
	assert_int_equal(receive(fd, &frame), 0);
	close(fd);
	drop(id);

	fd = raw_socket(7001, true);
	id = new_client(clients, RDMA_PS_TCP, LOOPBACK, 7001);
	assert_false(connect_bare(id));
	link = accept(fd, NULL, NULL);
	assert_int_equal(send(link, &future, sizeof(future), 0), sizeof(future));
	assert_int_equal(next_status(clients, RDMA_CM_EVENT_REJECTED), REJECT_VERSION);
	assert_reason("another version");
	assert_false(close(link) || close(fd));
	drop(id);
}

static void a_request_is_not_taken_at_its_word(void **state)
{
	struct rdma_cm_id *listener = new_listener(servers, RDMA_PS_TCP, LOOPBACK, 0);
	struct mad request = request_from(LOOPBACK, port_of(listener));
	int fd = raw_socket(port_of(listener), false);
	struct frame frame;

	request.mtu = 9;
	send_mad(fd, &request);
	assert_int_equal(receive_mad(fd).status, REJECT_MTU);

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

/* One stranger names another's connection, floods without reading, and holds links for nothing. */
static void a_stranger_harms_nobody_else(void **state)
{
	struct rdma_cm_id *listener = new_listener(servers, RDMA_PS_TCP, LOOPBACK, 0), *server;
	struct mad request = request_from(LOOPBACK, port_of(listener)), reply;
	int honest = raw_socket(port_of(listener), false), strangers[200];
	struct frame frame;

	request.sender_timeout = 24;
	send_mad(honest, &request);
	server = await(servers, RDMA_CM_EVENT_CONNECT_REQUEST);
	assert_false(rdma_accept(server, &(struct rdma_conn_param){ .qp_num = 9 }));
	reply = receive_mad(honest);
	for (int i = 0; i < 200; i++)
		strangers[i] = raw_socket(port_of(listener), false);
	assert_int_equal(receive(strangers[0], &frame), 0);
	for (int i = 0; i < 5000; i++)
		send_mad(strangers[199], &(struct mad){ .kind = i % 2 ? MAD_REJ : MAD_DREQ,
							.sender = 1,
							.receiver = reply.sender,
							.qpn = 9 });
	send_mad(honest, &(struct mad){ .kind = MAD_RTU, .sender = 1, .receiver = reply.sender });
	await(servers, RDMA_CM_EVENT_ESTABLISHED);
	for (int i = 0; i < 200; i++)
		close(strangers[i]);
	assert_false(is_readable(servers->fd, 50));
	close(honest);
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
		TEST(a_service_may_listen_again_a_moment_late),
		TEST(a_forked_child_starts_afresh),
		TEST(other_versions_are_refused),
		TEST(a_request_is_not_taken_at_its_word),
		TEST(a_stranger_harms_nobody_else),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
