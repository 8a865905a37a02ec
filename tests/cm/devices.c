/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Which software device and port an id gets, with mock_provider.c listed before soft0. Its name is
 * the argument: under "soft" its devices are the software back end's, and under another they are
 * not.
 */
#include "tests/cm/library.h"

#define MOCK1_PORT1 "198.51.100.11"
#define MOCK2_PORT1 "198.51.100.21"
#define MOCK2_PORT2 "198.51.100.22"

static void another_providers_device_is_left_alone(void **state)
{
	struct ibv_device **listed = ibv_get_device_list(NULL);
	struct rdma_cm_id *id = new_id(clients, RDMA_PS_TCP);
	struct ibv_context **contexts;
	int count;

	assert_string_equal(ibv_get_device_name(listed[0]), "mock1");
	ibv_free_device_list(listed);
	assert_refused(rdma_bind_addr(id, at(MOCK1_PORT1, 0)), EADDRNOTAVAIL, MOCK1_PORT1);
	assert_false(rdma_bind_addr(id, at(LOOPBACK, 0)));
	assert_string_equal(device_of(id), "soft0");
	contexts = rdma_get_devices(&count);
	assert_int_equal(count, 1);
	assert_ptr_equal(contexts[0], id->verbs);
	rdma_free_devices(contexts);
	drop(id);
}

static void assert_on(struct rdma_cm_id *id, const char *device, int port, int pkey, int mtu)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTR };
	int mask;

	assert_string_equal(device_of(id), device);
	assert_int_equal(id->port_num, port);
	assert_int_equal(ntohs(id->route.addr.addr.ibaddr.pkey), pkey);
	assert_int_equal(ntohs(id->route.path_rec->pkey), pkey);
	assert_false(rdma_init_qp_attr(id, &attr, &mask));
	assert_int_equal(attr.port_num, port);
	assert_int_equal(attr.ah_attr.port_num, port);
	assert_int_equal(attr.ah_attr.grh.sgid_index, 1);
	assert_int_equal(attr.path_mtu, mtu);
}

static struct rdma_cm_id *new_client_at(const char *source, const char *host, uint16_t port)
{
	struct rdma_cm_id *id = new_id(clients, RDMA_PS_TCP);

	assert_false(rdma_resolve_addr(id, at(source, 0), at(host, port), WAIT_MS));
	await(clients, RDMA_CM_EVENT_ADDR_RESOLVED);
	assert_false(rdma_resolve_route(id, WAIT_MS));
	await(clients, RDMA_CM_EVENT_ROUTE_RESOLVED);
	return id;
}

static void an_address_chooses_the_device_and_the_port(void **state)
{
	struct rdma_cm_id *listener = new_listener(servers, RDMA_PS_TCP, "0.0.0.0", 0), *server;
	struct rdma_cm_id *client = new_client_at(MOCK1_PORT1, MOCK2_PORT2, port_of(listener));
	struct rdma_conn_param two_reads = { .responder_resources = 2, .qp_num = 9 };
	int count;

	assert_refused(rdma_connect(client, &two_reads), EINVAL, "the device allows 1");
	assert_false(connect_bare(client));
	server = await(servers, RDMA_CM_EVENT_CONNECT_REQUEST);
	assert_on(server, "mock2", 2, 0x8022, IBV_MTU_512);
	assert_false(rdma_accept(server, &two_reads));
	await(clients, RDMA_CM_EVENT_CONNECT_RESPONSE);
	assert_on(client, "mock1", 1, 0x8011, IBV_MTU_512);
	drop(client);
	drop(server);
	drop(listener);

	client = new_client(clients, RDMA_PS_TCP, MOCK2_PORT2, 9);
	assert_int_equal(client->route.path_rec->mtu, IBV_MTU_2048);
	drop(client);
	client = new_client(clients, RDMA_PS_TCP, LOOPBACK, 9);
	assert_string_equal(device_of(client), "soft0");
	drop(client);
	rdma_free_devices(rdma_get_devices(&count));
	assert_int_equal(count, 3);
}

/* Requests to one address share a socket, so the last would come after the one from the port. */
static void a_port_that_is_down_stops_only_its_own_mads(void **state)
{
	struct rdma_cm_id *listener = new_listener(servers, RDMA_PS_TCP, "0.0.0.0", 0), *server;
	struct rdma_cm_id *ids[] = {
		new_client_at(MOCK2_PORT2, MOCK2_PORT1, port_of(listener)),
		new_client_at(MOCK2_PORT1, MOCK1_PORT1, port_of(listener)),
		new_client_at(MOCK2_PORT2, MOCK1_PORT1, port_of(listener)),
	};

	for (int i = 0; i < 3; i++)
		assert_false(connect_bare(ids[i]));
	server = await(servers, RDMA_CM_EVENT_CONNECT_REQUEST);
	assert_int_equal(rdma_get_dst_port(server), rdma_get_src_port(ids[2]));
	assert_false(is_readable(servers->fd, 50));
	for (int i = 0; i < 3; i++)
		drop(ids[i]);
	drop(server);
	drop(listener);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest foreign[] = { TEST(another_providers_device_is_left_alone) };
	const struct CMUnitTest own[] = {
		TEST(an_address_chooses_the_device_and_the_port),
		TEST(a_port_that_is_down_stops_only_its_own_mads),
	};

	MUST(argc == 2);
	return strcmp(argv[1], "soft") ? cmocka_run_group_tests(foreign, NULL, NULL)
				       : cmocka_run_group_tests(own, NULL, NULL);
}
