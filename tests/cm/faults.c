/* SPDX-License-Identifier: BSD-2-Clause */
/* What ids on soft0 see of "anyverbs fault". */
#include <stdio.h>

#include "tests/cm/library.h"

static const char *tool;

static void inject(const char *faults)
{
	char command[4096];

	snprintf(command, sizeof(command), "'%s' fault %d %s", tool, getpid(), faults);
	assert_int_equal(system(command), 0);
}

static struct rdma_cm_id *start_connecting(struct rdma_cm_id *listener)
{
	struct rdma_cm_id *client = new_client(clients, RDMA_PS_TCP, LOOPBACK, port_of(listener));

	give_qp(client);
	assert_false(rdma_connect(client, NULL));
	return client;
}

static struct rdma_cm_id *accept_next(void)
{
	struct rdma_cm_id *server = await(servers, RDMA_CM_EVENT_CONNECT_REQUEST);

	give_qp(server);
	assert_false(rdma_accept(server, NULL));
	await(clients, RDMA_CM_EVENT_ESTABLISHED);
	await(servers, RDMA_CM_EVENT_ESTABLISHED);
	return server;
}

static void unplugging_removes_the_ids_of_the_device(void **state)
{
	struct rdma_cm_id *wildcard = new_listener(servers, RDMA_PS_TCP, "0.0.0.0", 0);
	struct rdma_cm_id *bound = new_listener(servers, RDMA_PS_TCP, LOOPBACK, 0);
	struct rdma_cm_id *client = start_connecting(wildcard), *server = accept_next();
	struct rdma_cm_id *late = new_id(clients, RDMA_PS_TCP);
	struct ibv_async_event fatal;

	assert_false(rdma_bind_addr(late, at(LOOPBACK, 0)));
	inject("unplug");
	assert_false(ibv_get_async_event(client->verbs, &fatal));
	assert_int_equal(fatal.event_type, IBV_EVENT_DEVICE_FATAL);
	ibv_ack_async_event(&fatal);
	assert_ptr_equal(await(servers, RDMA_CM_EVENT_DEVICE_REMOVAL), bound);
	assert_ptr_equal(await(servers, RDMA_CM_EVENT_DEVICE_REMOVAL), server);
	assert_ptr_equal(await(clients, RDMA_CM_EVENT_DEVICE_REMOVAL), client);
	assert_ptr_equal(await(clients, RDMA_CM_EVENT_DEVICE_REMOVAL), late);
	assert_refused(rdma_listen(late, 0), ENODEV, "device");
	drop(late);
	drop(bound);
	drop(client);
	drop(server);

	/* The device is back for new ids, and the wildcard listener serves it. */
	client = start_connecting(wildcard);
	drop(accept_next());
	drop(client);
	drop(wildcard);
}

static void a_request_waits_for_the_port(void **state)
{
	struct rdma_cm_id *listener = new_listener(servers, RDMA_PS_TCP, LOOPBACK, 0), *client;

	inject("port=down");
	client = start_connecting(listener);
	assert_false(is_readable(servers->fd, 200));
	inject("port=up");
	drop(accept_next());
	drop(client);
	drop(listener);
}

static void a_lost_request_is_repeated(void **state)
{
	struct rdma_cm_id *listener = new_listener(servers, RDMA_PS_TCP, LOOPBACK, 0), *client;

	inject("lose-cm=100%");
	client = start_connecting(listener);
	assert_false(is_readable(servers->fd, 200));
	inject("lose-cm=0%");
	drop(accept_next());
	drop(client);
	drop(listener);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		TEST(unplugging_removes_the_ids_of_the_device),
		TEST(a_request_waits_for_the_port),
		TEST(a_lost_request_is_repeated),
	};

	tool = argv[1];
	return cmocka_run_group_tests(tests, NULL, NULL);
}
