/* SPDX-License-Identifier: BSD-2-Clause */
/* rxe0 and soft0 in one process: the address chooses, and a wildcard listener serves both. */
#include <sched.h>
#include <sys/mount.h>

#include "tests/cm/library.h"

static void a_wildcard_listener_serves_both(void **state)
{
	struct rdma_cm_id *listener = new_listener(servers, RDMA_PS_TCP, "0.0.0.0", 0);

	for (int soft = 0; soft < 2; soft++) {
		struct rdma_cm_id *server,
			*client = new_client(clients, RDMA_PS_TCP, soft ? LOOPBACK : KERNEL_ADDRESS,
					     port_of(listener));

		give_qp(client);
		assert_false(rdma_connect(client, NULL));
		server = await(servers, RDMA_CM_EVENT_CONNECT_REQUEST);
		assert_string_equal(device_of(client), soft ? "soft0" : "rxe0");
		assert_string_equal(device_of(server), device_of(client));
		give_qp(server);
		assert_false(rdma_accept(server, NULL));
		await(clients, RDMA_CM_EVENT_ESTABLISHED);
		await(servers, RDMA_CM_EVENT_ESTABLISHED);
		drop(client);
		await(servers, RDMA_CM_EVENT_DISCONNECTED);
		drop(server);
	}
	drop(listener);
}

static void a_wildcard_needs_the_port_in_both(void **state)
{
	for (int soft = 0; soft < 2; soft++) {
		struct rdma_cm_id *id = new_id(clients, RDMA_PS_TCP), *holder;
		uint16_t port;

		holder = new_listener(servers, RDMA_PS_TCP, soft ? LOOPBACK : KERNEL_ADDRESS, 0);
		port = port_of(holder);
		assert_string_equal(holder->verbs ? device_of(holder) : "none",
				    soft ? "none" : "rxe0");
		assert_refused(rdma_bind_addr(id, at("0.0.0.0", port)), EADDRNOTAVAIL,
			       "another id");
		drop(holder);
		assert_false(rdma_bind_addr(id, at("0.0.0.0", port)));
		assert_false(rdma_resolve_addr(id, NULL, at(soft ? LOOPBACK : KERNEL_ADDRESS, 9),
					       WAIT_MS));
		await(clients, RDMA_CM_EVENT_ADDR_RESOLVED);
		assert_int_equal(port_of(id), port);
		drop(id);
	}
}

static void without_rxe0s_node(void)
{
	struct ibv_context **devices;
	int count;

	MUST(!unshare(CLONE_NEWNS) && !mount(NULL, "/", NULL, MS_PRIVATE | MS_REC, NULL));
	MUST(!mount("/dev/null", "/dev/infiniband/uverbs0", NULL, MS_BIND, NULL));
	devices = rdma_get_devices(&count);
	MUST(devices && count == 1 && !strcmp(ibv_get_device_name(devices[0]->device), "soft0"));
	MUST(!strcmp(device_of(new_client(NULL, RDMA_PS_TCP, LOOPBACK, 9)), "soft0"));
	/* Its address does not fall to the software device. */
	MUST(rdma_bind_addr(new_id(NULL, RDMA_PS_TCP), at(KERNEL_ADDRESS, 0)) && errno == ENODEV);
	_exit(0);
}

static void an_unusable_device_hides_no_other(void **state)
{
	int count;
	pid_t child = fork();

	if (!child)
		without_rxe0s_node();
	assert_int_equal(exit_status(child), 0);
	rdma_free_devices(rdma_get_devices(&count));
	assert_int_equal(count, 2);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(an_unusable_device_hides_no_other),
		TEST(a_wildcard_listener_serves_both),
		TEST(a_wildcard_needs_the_port_in_both),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
