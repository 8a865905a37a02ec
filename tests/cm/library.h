/* SPDX-License-Identifier: BSD-2-Clause */
/* What the cmocka programs for librdmacm share. */
#ifndef TESTS_CM_LIBRARY_H
#define TESTS_CM_LIBRARY_H

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include <infiniband/anyverbs.h>
#include <rdma/rdma_verbs.h>

#include "tests/cm/common.h"

#define LOOPBACK "127.0.0.1"
#define KERNEL_ADDRESS "192.0.2.2" /* of the guest's rxe0 */
#define TEST(function) cmocka_unit_test_setup_teardown(function, open_channels, close_channels)

static struct rdma_event_channel *servers, *clients;

static inline int open_channels(void **state)
{
	servers = rdma_create_event_channel();
	clients = rdma_create_event_channel();
	return !servers || !clients;
}

static inline int close_channels(void **state)
{
	rdma_destroy_event_channel(servers);
	rdma_destroy_event_channel(clients);
	return 0;
}

#define assert_reason(words)                                                               \
	do {                                                                               \
		if (!strstr(anyverbs_last_error(), words))                                 \
			fail_msg("\"%s\" is not in \"%s\"", words, anyverbs_last_error()); \
	} while (0)

#define assert_refused(call, error, words)      \
	do {                                    \
		assert_int_equal(call, -1);     \
		assert_int_equal(errno, error); \
		assert_reason(words);           \
	} while (0)

static inline const char *device_of(const struct rdma_cm_id *id)
{
	return ibv_get_device_name(id->verbs->device);
}

/* Connects with no QP, under a number that no other call gives. */
static inline int connect_bare(struct rdma_cm_id *id)
{
	static _Atomic uint32_t qpn = 1000;

	return rdma_connect(id, &(struct rdma_conn_param){ .qp_num = qpn++ });
}

static inline int next_status(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event = next_event(channel);
	int status = event->status;

	assert_string_equal(rdma_event_str(event->event), rdma_event_str(type));
	rdma_ack_cm_event(event);
	return status;
}

static inline int exit_status(pid_t child)
{
	int status;

	MUST(waitpid(child, &status, 0) == child && WIFEXITED(status));
	return WEXITSTATUS(status);
}

#endif
