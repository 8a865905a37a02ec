/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What has no trace on rdma-core to compare with: reasons, the calls of later releases, threads
 * and signals. It runs on whichever device has the address that it is given: front IPV4
 */
#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/time.h>

#include <infiniband/ib.h>

#include "tests/cm/library.h"
#include "util/lend_client.h"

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

/* Standard error goes to a pipe, from here until stop_reading_log(). */
static int log_pipe[2], real_stderr;

static void start_reading_log(void)
{
	real_stderr = dup(STDERR_FILENO);
	MUST(!pipe(log_pipe) && dup2(log_pipe[1], STDERR_FILENO) >= 0);
}

/* Waits for a line, which must have both @words and @more. */
static void stop_reading_log(const char *words, const char *more)
{
	char line[512] = "";
	bool came =
		is_readable(log_pipe[0], WAIT_MS) && read(log_pipe[0], line, sizeof(line) - 1) > 0;

	MUST(dup2(real_stderr, STDERR_FILENO) >= 0);
	MUST(!close(real_stderr) && !close(log_pipe[0]) && !close(log_pipe[1]));
	if (!came || !strstr(line, words) || !strstr(line, more))
		fail_msg("the log has \"%s\"", line);
}

static void *destroy_id(void *id)
{
	drop(id);
	return NULL;
}

static void destruction_waits_for_acknowledgements(void **state)
{
	struct rdma_cm_id *id = new_id(clients, RDMA_PS_TCP);
	struct rdma_cm_event *event;
	pthread_t thread;

	assert_false(rdma_resolve_addr(id, NULL, at(host, 9), WAIT_MS));
	event = next_event(clients);
	start_reading_log();
	assert_false(pthread_create(&thread, NULL, destroy_id, id));
	stop_reading_log("rdma_destroy_id: waiting", "RDMA_CM_EVENT_ADDR_RESOLVED");
	assert_int_equal(pthread_tryjoin_np(thread, NULL), EBUSY);
	rdma_ack_cm_event(event);
	assert_false(pthread_join(thread, NULL));
}

static void a_second_acknowledgement_is_reported(void **state)
{
	struct rdma_cm_id *id = new_id(NULL, RDMA_PS_TCP);
	struct rdma_cm_event *event, copy;
	int result;

	assert_false(rdma_resolve_addr(id, NULL, at(host, 9), WAIT_MS));
	event = id->event;
	copy = *event;
	assert_false(rdma_ack_cm_event(event));
	for (int i = 0; i < 2; i++) {
		start_reading_log();
		result = rdma_ack_cm_event(i ? &copy : event);
		stop_reading_log("rdma_ack_cm_event", "acknowledged already");
		assert_int_equal(result, -1);
	}
	/* The library does not acknowledge it once more. */
	drop(id);
}

static pthread_t waiter;
static atomic_int signals;

static void count_signal(int number)
{
	signals++;
}

static void *signal_and_connect(void *listener)
{
	struct rdma_cm_id *client;

	for (signals = 0; signals < 20; usleep(1000))
		MUST(!pthread_kill(waiter, SIGUSR1));
	client = new_client(clients, RDMA_PS_TCP, host, port_of(listener));
	MUST(!connect_bare(client));
	return client;
}

static void *write_event(void *id)
{
	MUST(!rdma_write_cm_event(id, RDMA_CM_EVENT_USER, 0, 0));
	return NULL;
}

/* Only the handler of the signal that comes has a say. */
static void signals_end_a_wait_unless_they_restart(void **state)
{
	struct sigaction ending = { .sa_handler = count_signal };
	struct sigaction restarting = { .sa_handler = count_signal, .sa_flags = SA_RESTART };
	struct itimerval often = { { 0, 5000 }, { 0, 5000 } };
	struct rdma_cm_id *listener = new_listener(NULL, RDMA_PS_TCP, host, 0), *server;
	struct rdma_cm_event *event;
	pthread_t thread;
	void *client;

	assert_false(sigaction(SIGALRM, &ending, NULL) || sigaction(SIGUSR1, &restarting, NULL));
	assert_false(setitimer(ITIMER_REAL, &often, NULL));
	assert_true(rdma_get_cm_event(clients, &event) == -1 && errno == EINTR);
	assert_true(rdma_get_request(listener, &server) == -1 && errno == EINTR);
	assert_false(setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL));

	waiter = pthread_self();
	assert_false(pthread_create(&thread, NULL, signal_and_connect, listener));
	assert_false(rdma_get_request(listener, &server));
	assert_false(pthread_join(thread, &client));
	drop(client);
	drop(server);
	drop(listener);
}

static void a_written_event_ends_a_wait(void **state)
{
	struct rdma_cm_id *id = new_id(clients, RDMA_PS_TCP);
	struct rdma_cm_event *event;
	pthread_t thread;

	for (int i = 0; i < 20; i++) {
		assert_false(pthread_create(&thread, NULL, write_event, id));
		assert_false(rdma_get_cm_event(clients, &event) || pthread_join(thread, NULL));
		assert_false(rdma_ack_cm_event(event) || is_readable(clients->fd, 0));
	}
	drop(id);
}

static int count_descriptors(void)
{
	DIR *folder = MUST(opendir("/proc/self/fd"));
	int count = 0;

	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

static void a_channel_costs_one_descriptor(void **state)
{
	int before = count_descriptors();
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *id = new_id(NULL, RDMA_PS_TCP);

	/* A borrower has the lender's socket too. */
	assert_int_equal(count_descriptors() - before, getenv(LEND_VARIABLE) ? 4 : 2);
	drop(id);
	rdma_destroy_event_channel(channel);
	assert_int_equal(count_descriptors(), before);
}

struct doomed {
	void *(*run)(void *argument);
	void *argument;
	bool returned;
};

static void *run_doomed(void *argument)
{
	struct doomed *doomed = argument;

	pthread_cancel(pthread_self());
	doomed->run(doomed->argument);
	doomed->returned = true;
	return NULL;
}

/* Runs @run in a thread that the first cancellation point ends. */
static bool is_cancelled(void *(*run)(void *), void *argument)
{
	struct doomed doomed = { run, argument, false };
	pthread_t thread;

	assert_false(pthread_create(&thread, NULL, run_doomed, &doomed) ||
		     pthread_join(thread, NULL));
	return !doomed.returned;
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
	struct rdma_cm_id *id = new_id(channel, RDMA_PS_TCP);
	struct rdma_cm_event *event;
	int fd = channel->fd;

	assert_true(is_cancelled(wait_for_ever, channel));
	write_event(id);
	event = next_event(channel);
	assert_true(is_cancelled(destroy_id, id));
	rdma_ack_cm_event(event);
	/* The id is whole, and has events again. */
	write_event(id);
	await(channel, RDMA_CM_EVENT_USER);
	drop(id);
	rdma_destroy_event_channel(channel);
	assert_int_equal(fcntl(fd, F_GETFD), -1);
}

static struct rdma_cm_id *await_uncancelled(struct rdma_event_channel *channel,
					    enum rdma_cm_event_type type)
{
	struct rdma_cm_id *id;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
	id = await(channel, type);
	pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, NULL);
	return id;
}

static void *make_every_call(void *unused)
{
	struct rdma_event_channel *channel = MUST(rdma_create_event_channel());
	struct rdma_cm_id *listener = new_listener(servers, RDMA_PS_TCP, "::", 0);
	struct rdma_cm_id *client = new_id(clients, RDMA_PS_TCP), *server;

	rdma_free_devices(MUST(rdma_get_devices(NULL)));
	MUST(!rdma_migrate_id(listener, channel));
	MUST(!rdma_resolve_addr(client, NULL, at(host, port_of(listener)), WAIT_MS));
	await_uncancelled(clients, RDMA_CM_EVENT_ADDR_RESOLVED);
	MUST(!rdma_resolve_route(client, WAIT_MS));
	await_uncancelled(clients, RDMA_CM_EVENT_ROUTE_RESOLVED);
	give_qp(client);
	MUST(!rdma_connect(client, NULL));
	server = await_uncancelled(channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	give_qp(server);
	MUST(!rdma_accept(server, NULL));
	await_uncancelled(clients, RDMA_CM_EVENT_ESTABLISHED);
	write_event(client);
	MUST(!rdma_disconnect(client));
	drop(client);
	drop(server);
	drop(listener);
	rdma_destroy_event_channel(channel);
	return NULL;
}

static void only_waits_are_cancellation_points(void **state)
{
	assert_false(is_cancelled(make_every_call, NULL));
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

/* As rping's thread does, if it was preempted while the main one cleaned up. */
static void a_late_wait_on_a_destroyed_channel_is_refused(void **state)
{
	struct rdma_event_channel *channel = MUST(rdma_create_event_channel());
	struct rdma_cm_event *event;

	rdma_destroy_event_channel(channel);
	assert_int_equal(rdma_get_cm_event(channel, &event), -1);
	assert_int_equal(errno, EBADF);
	assert_non_null(strstr(anyverbs_last_error(), "has been destroyed"));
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
		TEST(a_second_acknowledgement_is_reported),
		TEST(signals_end_a_wait_unless_they_restart),
		TEST(a_written_event_ends_a_wait),
		TEST(a_channel_costs_one_descriptor),
		TEST(a_waiting_thread_can_be_cancelled),
		TEST(only_waits_are_cancellation_points),
		TEST(threads_connect_at_once),
		TEST(a_late_wait_on_a_destroyed_channel_is_refused),
		TEST(a_qp_may_be_destroyed_behind_the_id),
	};

	host = argc > 1 ? argv[1] : LOOPBACK;
	return cmocka_run_group_tests(tests, NULL, NULL);
}
