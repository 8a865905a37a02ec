/* SPDX-License-Identifier: BSD-2-Clause */
/* ibv_resolve_eth_l2_from_gid() on the network that the script with-neighbour makes. */
#include <arpa/inet.h>
#include <net/if.h>

#include "tests/core/machine.h"

static int resolve(struct ibv_context *context, const char *address, uint8_t *mac)
{
	struct ibv_ah_attr attr = path_attr(FAKE_FIRST_GID).ah_attr;

	assert_int_equal(inet_pton(AF_INET6, address, &attr.grh.dgid), 1);
	return ibv_resolve_eth_l2_from_gid(context, &attr, mac, NULL);
}

static void the_next_hop_is_asked_for_its_address(void **state)
{
	static const char *const addresses[] = { "::ffff:198.51.100.7", "::ffff:192.0.2.9",
						 "2001:db8::9" };
	struct ibv_context *context = ((struct rig *)*state)->context;
	uint8_t mac[ETHERNET_LL_SIZE];

	assert_fails(resolve(context, addresses[0], mac) == -EINVAL, EINVAL,
		     "no network interface");
	fake_kernel.ifindex = if_nametoindex("near");
	for (size_t i = 0; i < ARRAY_SIZE(addresses); i++) {
		memset(mac, 0, sizeof(mac));
		assert_ok(resolve(context, addresses[i], mac));
		assert_memory_equal(mac, "\x02\x00\x00\x00\x00\x09", sizeof(mac));
	}
	assert_fails(resolve(context, "::ffff:192.0.2.8", mac) == -ETIMEDOUT, ETIMEDOUT,
		     "192.0.2.8", "near");
	assert_fails(resolve(context, "2001:db8:1::1", mac) == -ENETUNREACH, ENETUNREACH,
		     "no route");
}

int main(void)
{
	const struct CMUnitTest tests[] = { KERNEL_TEST(the_next_hop_is_asked_for_its_address) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
