/* SPDX-License-Identifier: BSD-2-Clause */
/* util/checksum.h, util/route.h and util/unix_socket.h. Runs in a network namespace of its own. */
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/resource.h>

#include <cmocka.h>

#include "util/checksum.h"
#include "util/route.h"
#include "util/unix_socket.h"

static void checksum_matches_rfc_1071(void **unused)
{
	uint8_t bytes[10] = { 0x00, 0x01, 0xf2, 0x03, 0xf4, 0xf5, 0xf6, 0xf7 };
	uint16_t field = internet_checksum(bytes, 8);

	assert_int_equal(be16toh(field), 0x220d);
	assert_int_equal(checksum_fold(checksum_add(0x0001 + 0xf203, bytes + 4, 4)), field);
	assert_int_equal(be16toh(internet_checksum(bytes, 3)), 0x0dfe);
	memcpy(bytes + 8, &field, sizeof(field));
	assert_int_equal(internet_checksum(bytes, 10), 0);
}

static void route_has_a_source_and_an_mtu(void **unused)
{
	struct sockaddr_in to = { .sin_family = AF_INET,
				  .sin_port = htons(4791),
				  .sin_addr = { htonl(INADDR_LOOPBACK + 1) } };
	struct sockaddr_in from = { .sin_family = AF_INET,
				    .sin_addr = { htonl(INADDR_LOOPBACK + 2) } };
	union {
		struct sockaddr_storage storage;
		struct sockaddr_in v4;
	} source = { 0 };

	assert_int_equal(route_query_mtu(NULL, (void *)&to, &source.storage), 65535);
	assert_int_equal(ntohl(source.v4.sin_addr.s_addr), INADDR_LOOPBACK);
	assert_int_equal(route_query_mtu((void *)&from, (void *)&to, &source.storage), 65535);
	assert_int_equal(source.v4.sin_addr.s_addr, from.sin_addr.s_addr);
	to.sin_addr.s_addr = htonl(0xc0000201);
	assert_int_equal(route_query_mtu(NULL, (void *)&to, NULL), -ENETUNREACH);
	assert_int_equal(errno, ENETUNREACH);
}

static void names_are_exclusive_and_never_cut(void **unused)
{
	struct unix_address name = unix_address("test/%d", 1), too_long = unix_address("%200d", 1);
	int listener, client, server;
	struct ucred peer;

	assert_int_equal(unix_listen(SOCK_SEQPACKET, &too_long), -EINVAL);
	assert_int_equal(unix_connect(SOCK_SEQPACKET, &name), -ECONNREFUSED);
	listener = unix_listen(SOCK_SEQPACKET | SOCK_NONBLOCK, &name);
	assert_int_equal(unix_bind(SOCK_SEQPACKET, &name), -EADDRINUSE);
	assert_int_equal(unix_accept(listener, 0), -EAGAIN);
	client = unix_connect(SOCK_SEQPACKET, &name);
	server = unix_accept(listener, 0);
	assert_int_equal(unix_peer_credentials(server, &peer), 0);
	assert_int_equal(peer.pid, getpid());
	close(server);
	assert_int_equal(unix_send(client, "x", 1, NULL, 0, 0), -EPIPE);
	close(client);
	close(listener);
}

static void descriptors_arrive_or_are_reported_lost(void **unused)
{
	struct rlimit before, tight;
	int pair[2], fds[3], lowest;
	char byte;

	assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair), 0);
	for (int i = 0; i < 3; i++)
		assert_int_equal(unix_send(pair[0], "x", 1, pair, 2, 0), 1);
	assert_int_equal(unix_receive(pair[1], &byte, 1, fds, 3, 0), 1);
	assert_int_equal(fcntl(fds[1], F_GETFD), FD_CLOEXEC);
	assert_int_equal(fds[2], -1);
	lowest = fds[0];
	close(fds[0]);
	close(fds[1]);

	assert_int_equal(unix_receive(pair[1], &byte, 1, fds, 1, 0), 1);
	assert_int_equal(fds[0], lowest);
	assert_int_equal(fcntl(fds[1], F_GETFD), -1);
	close(fds[0]);

	getrlimit(RLIMIT_NOFILE, &before);
	tight = (struct rlimit){ lowest + 1, before.rlim_max };
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &tight), 0);
	assert_int_equal(unix_receive(pair[1], &byte, 1, fds, 2, 0), -EMFILE);
	setrlimit(RLIMIT_NOFILE, &before);
	assert_int_equal(fds[0], -1);
	assert_int_equal(fcntl(lowest, F_GETFD), -1);
}

static void *call_while_cancelled(void *finished)
{
	struct unix_address name = unix_address("test/nobody");
	char byte;

	pthread_cancel(pthread_self());
	unix_connect(SOCK_SEQPACKET, &name);
	unix_accept(-1, 0);
	unix_send(-1, "x", 1, NULL, 0, 0);
	unix_receive(-1, &byte, 1, NULL, 0, 0);
	*(bool *)finished = true;
	return NULL;
}

static void nothing_is_a_cancellation_point(void **unused)
{
	bool finished = false;
	pthread_t thread;

	assert_int_equal(pthread_create(&thread, NULL, call_while_cancelled, &finished), 0);
	pthread_join(thread, NULL);
	assert_true(finished);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(checksum_matches_rfc_1071),
		cmocka_unit_test(route_has_a_source_and_an_mtu),
		cmocka_unit_test(names_are_exclusive_and_never_cut),
		cmocka_unit_test(descriptors_arrive_or_are_reported_lost),
		cmocka_unit_test(nothing_is_a_cancellation_point),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
