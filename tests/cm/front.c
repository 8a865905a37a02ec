/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What has no trace on rdma-core to compare with: reasons, the calls of later releases, threads
 * and signals. It runs on whichever device has the address that it is given: front IPV4
 */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/time.h>

#include <infiniband/ib.h>

#include "tests/cm/library.h"

static const char *host;

static void calls_say_why_they_fail(void **state)
{
	struct rdma_cm_id *listener = new_listener(servers, RDMA_PS_TCP, host, 0);
	struct rdma_cm_id *id = new_id(clients, RDMA_PS_TCP);
	struct ibv_qp_init_attr qp = small_qp(IBV_QPT_RC);
	char data[57] = "";

	assert_refused(rdma_create_qp(id, NULL, &qp), EINVAL,
		       "rdma_create_qp: the id has no device");
	assert_refused(rdma_connect(id, NULL), EINVAL, "needs a resolved route");
	assert_refused(rdma_resolve_route(id, 1), EINVAL, "needs a resolved address");
	assert_refused(rdma_accept(id, NULL), EINVAL, "of a connection request");
	assert_refused(rdma_bind_addr(id, NULL), EINVAL, "NULL");
	assert_refused(rdma_bind_addr(id, rdma_get_local_addr(listener)), EADDRINUSE, "another id");
	assert_refused(rdma_listen(NULL, 0), EINVAL, "the id is NULL");
	assert_refused(rdma_get_request(listener, &id), EINVAL, "has a channel");
	assert_refused(rdma_join_multicast(listener, at("239.1.1.1", 0), NULL), EINVAL,
		       "RDMA_PS_UDP");
	drop(id);

	id = new_client(clients, RDMA_PS_TCP, host, port_of(listener));
	drop(listener);
	qp.cap.max_send_sge = 100000;
	assert_refused(rdma_create_qp(id, NULL, &qp), EINVAL, "max_send_sge");
	assert_true(!id->qp && !id->send_cq && !id->recv_cq_channel && !qp.send_cq);
	assert_refused(rdma_connect(id, &(struct rdma_conn_param){ .private_data = data,
								   .private_data_len = 57 }),
		       EINVAL, "room for 56");
	assert_false(connect_bare(id));
	await(clients, RDMA_CM_EVENT_REJECTED);
	assert_reason("nobody listens");
	assert_reason(host);
	drop(id);
}

static void a_program_writes_events(void **state)
{
	struct rdma_cm_id *id = new_id(clients, RDMA_PS_TCP);
	struct rdma_cm_event *event;

	assert_refused(rdma_write_cm_event(id, RDMA_CM_EVENT_ESTABLISHED, 0, 0), EINVAL, "USER");
	for (int i = 0; i < 3; i++)
		assert_false(rdma_write_cm_event(id, RDMA_CM_EVENT_USER, -i, UINT64_MAX - i));
	for (int i = 0; i < 2; i++) {
		event = next_event(clients);
		assert_true(event->id == id && event->event == RDMA_CM_EVENT_USER);
		assert_true(event->status == -i && event->param.arg == UINT64_MAX - i);
		rdma_ack_cm_event(event);
	}
	drop(id);
	assert_false(is_readable(clients->fd, 0));
}

static void names_resolve_in_the_background(void **state)
{
	struct rdma_addrinfo hints = { .ai_flags = RAI_NUMERICHOST | RAI_DNS }, *info;
	struct rdma_cm_id *id = new_id(clients, RDMA_PS_TCP);

	assert_refused(rdma_query_addrinfo(id, &info), ENOENT, "ADDRINFO_RESOLVED");
	assert_false(rdma_resolve_addrinfo(id, host, "7471", &hints));
	assert_refused(rdma_resolve_addrinfo(id, host, "1", &hints), EBUSY, "not been fetched");
	await(clients, RDMA_CM_EVENT_ADDRINFO_RESOLVED);
	assert_false(rdma_query_addrinfo(id, &info));
	assert_memory_equal(info->ai_dst_addr, at(host, 7471), sizeof(struct sockaddr_in));
	rdma_freeaddrinfo(info);
	assert_false(rdma_resolve_addrinfo(id, "no address", NULL, &hints));
	assert_int_equal(next_status(clients, RDMA_CM_EVENT_ADDRINFO_ERROR), -ENOENT);
	hints.ai_flags = RAI_SA;
	assert_refused(rdma_resolve_addrinfo(id, NULL, "name", &hints), EINVAL, "InfiniBand port");
	assert_refused(rdma_getaddrinfo(NULL, "name", &hints, &info), ENODEV, "InfiniBand port");
	/* The id goes while its thread runs. */
	assert_false(rdma_resolve_addrinfo(id, host, "7471", NULL));
	drop(id);

	hints = (struct rdma_addrinfo){ .ai_flags = RAI_FAMILY, .ai_family = AF_IB };
	assert_false(rdma_getaddrinfo("fe80::2", "5", &hints, &info));
	assert_int_equal(info->ai_family, AF_IB);
	assert_int_equal(be64toh(((struct sockaddr_ib *)info->ai_dst_addr)->sib_sid),
			 RDMA_IB_IP_PS_TCP | 5);
	rdma_freeaddrinfo(info);
}

static void a_listener_migrates_with_its_requests(void **state)
{
	struct rdma_cm_id *listener = new_listener(servers, RDMA_PS_TCP, host, 0), *server;
	struct rdma_cm_id *client = new_client(clients, RDMA_PS_TCP, host, port_of(listener));
	struct rdma_event_channel *other = rdma_create_event_channel();

	assert_false(connect_bare(client));
	assert_true(is_readable(servers->fd, WAIT_MS));
	assert_false(rdma_migrate_id(listener, other));
	assert_false(is_readable(servers->fd, 0));
	server = await(other, RDMA_CM_EVENT_CONNECT_REQUEST);
	assert_false(rdma_accept(server, &(struct rdma_conn_param){ .qp_num = 9 }));
	await(clients, RDMA_CM_EVENT_CONNECT_RESPONSE);
	assert_false(rdma_establish(client));
	await(other, RDMA_CM_EVENT_ESTABLISHED);
	drop(client);
	drop(server);
	drop(listener);
	rdma_destroy_event_channel(other);
}

static atomic_bool finished;

static void *destroy_id(void *id)
{
	drop(id);
	finished = true;
	return NULL;
}

static void destruction_waits_for_acknowledgements(void **state)
{
	struct rdma_cm_id *id = new_id(clients, RDMA_PS_TCP);
	struct rdma_cm_event *event;
	pthread_t thread;

	assert_false(rdma_resolve_addr(id, NULL, at(host, 9), WAIT_MS));
	event = next_event(clients);
	assert_false(pthread_create(&thread, NULL, destroy_id, id));
	usleep(100000);
	assert_false(finished);
	rdma_ack_cm_event(event);
	assert_false(pthread_join(thread, NULL));
}

static struct rdma_cm_id *volatile signalled_id;
static volatile sig_atomic_t signals;

static void count_signal(int number)
{
	signals++;
}

static void *write_after_signals(void *unused)
{
	usleep(200000);
	MUST(!rdma_write_cm_event(signalled_id, RDMA_CM_EVENT_USER, 0, 0));
	return NULL;
}

static void signals_end_a_wait_unless_they_restart(void **state)
{
	struct itimerval often = { { 0, 5000 }, { 0, 5000 } };
	struct sigaction action = { .sa_handler = count_signal };
	struct rdma_cm_event *event;
	pthread_t thread;

	signalled_id = new_id(clients, RDMA_PS_TCP);
	assert_false(sigaction(SIGALRM, &action, NULL) || setitimer(ITIMER_REAL, &often, NULL));
	assert_int_equal(rdma_get_cm_event(clients, &event), -1);
	assert_int_equal(errno, EINTR);

	action.sa_flags = SA_RESTART;
	/* cmocka's handler for this one does not restart, and would leave the signal in doubt. */
	signal(SIGSYS, SIG_DFL);
	assert_false(sigaction(SIGALRM, &action, NULL));
	assert_false(pthread_create(&thread, NULL, write_after_signals, NULL));
	assert_false(rdma_get_cm_event(clients, &event));
	assert_false(setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL));
	assert_false(pthread_join(thread, NULL));
	rdma_ack_cm_event(event);
	drop(signalled_id);
}

static void *wait_for_ever(void *channel)
{
	struct rdma_cm_event *event;

	rdma_get_cm_event(channel, &event);
	return NULL;
}

static void a_waiting_thread_can_be_cancelled(void **state)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	int fd = channel->fd;
	pthread_t thread;
	void *result = NULL;

	assert_false(pthread_create(&thread, NULL, wait_for_ever, channel));
	assert_false(pthread_cancel(thread) || pthread_join(thread, &result));
	assert_ptr_equal(result, PTHREAD_CANCELED);
	rdma_destroy_event_channel(channel);
	assert_int_equal(fcntl(fd, F_GETFD), -1);
}

enum {
	THREADS = 4,
	ROUNDS = 25
};

static void *connect_repeatedly(void *listener)
{
	for (int round = 0; round < ROUNDS; round++) {
		struct rdma_cm_id *id = new_client(NULL, RDMA_PS_TCP, host, port_of(listener));

		MUST(!connect_bare(id) && !rdma_establish(id));
		MUST(round % 2 || !rdma_disconnect(id));
		drop(id);
	}
	return NULL;
}

static void threads_connect_at_once(void **state)
{
	struct rdma_cm_id *listener = new_listener(servers, RDMA_PS_TCP, host, 0);
	pthread_t threads[THREADS];
	uint32_t qpn = 1;

	for (int i = 0; i < THREADS; i++)
		assert_false(pthread_create(&threads[i], NULL, connect_repeatedly, listener));
	for (int ended = 0; ended < THREADS * ROUNDS;) {
		struct rdma_cm_event *event = next_event(servers);
		enum rdma_cm_event_type type = event->event;
		struct rdma_cm_id *id = event->id;

		assert_int_equal(event->status, 0);
		rdma_ack_cm_event(event);
		if (type == RDMA_CM_EVENT_CONNECT_REQUEST) {
			assert_false(rdma_accept(id, &(struct rdma_conn_param){ .qp_num = qpn++ }));
		} else if (type == RDMA_CM_EVENT_DISCONNECTED) {
			drop(id);
			ended++;
		}
	}
	for (int i = 0; i < THREADS; i++)
		assert_false(pthread_join(threads[i], NULL));
	drop(listener);
}

static void a_qp_may_be_destroyed_behind_the_id(void **state)
{
	struct rdma_cm_id *id = new_client(clients, RDMA_PS_TCP, host, 9);
	struct ibv_cq *cq = ibv_create_cq(id->verbs, 8, NULL, NULL, 0);
	struct ibv_qp_init_attr_ex attributes = {
		.send_cq = cq, .recv_cq = cq, .cap = small_qp(0).cap, .qp_type = IBV_QPT_RC
	};

	assert_false(rdma_create_qp_ex(id, &attributes));
	assert_null(id->send_cq);
	assert_false(ibv_destroy_qp(id->qp) || ibv_destroy_cq(cq) || rdma_destroy_id(id));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		TEST(calls_say_why_they_fail),
		TEST(a_program_writes_events),
		TEST(names_resolve_in_the_background),
		TEST(a_listener_migrates_with_its_requests),
		TEST(destruction_waits_for_acknowledgements),
		TEST(signals_end_a_wait_unless_they_restart),
		TEST(a_waiting_thread_can_be_cancelled),
		TEST(threads_connect_at_once),
		TEST(a_qp_may_be_destroyed_behind_the_id),
	};

	host = argc > 1 ? argv[1] : LOOPBACK;
	return cmocka_run_group_tests(tests, NULL, NULL);
}
