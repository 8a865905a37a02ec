/* SPDX-License-Identifier: BSD-2-Clause */
/* Which devices are listed, and what is said about the others. */
#include <stdio.h>

#include "tests/core/machine.h"

/* The listed names, each with a space after it. */
static const char *listed(void)
{
	static char names[256];
	int count = -1, used = 0;
	struct ibv_device **list = made(ibv_get_device_list(&count));

	names[0] = '\0';
	for (int i = 0; i < count; i++)
		used += snprintf(names + used, sizeof(names) - used, "%s ", list[i]->name);
	assert_null(list[count]);
	ibv_free_device_list(list);
	return names;
}

struct expected {
	const char *device;
	enum anyverbs_problem_kind kind;
	const char *words[2];
};

static void check_problem(const struct anyverbs_problem *problem, void *argument)
{
	const struct expected **next = argument;

	assert_string_equal(problem->device, (*next)->device);
	assert_int_equal(problem->kind, (*next)->kind);
	assert_says(problem->reason, (*next)->words[0], (*next)->words[1]);
	++*next;
}

static void sysfs_describes_devices(void **state)
{
	struct ibv_device **list;

	machine_add_device("fake10", 1, "fake");
	machine_add_device("fake9", 2, "fake");
	assert_string_equal(listed(), "fake9 fake10 ");
	list = made(ibv_get_device_list(NULL));
	assert_string_equal(list[0]->dev_name, "uverbs2");
	assert_says(list[0]->ibdev_path, "/class/infiniband/fake9");
	assert_int_equal(list[0]->node_type, IBV_NODE_CA);
	assert_int_equal(list[0]->transport_type, IBV_TRANSPORT_IB);
	assert_int_equal(be64toh(ibv_get_device_guid(list[0])), 0x0102030405060708);
	assert_int_equal(ibv_get_device_index(list[0]), -1);
	assert_string_equal(anyverbs_device_provider(list[0]), "fake");
	assert_false(anyverbs_device_is_software(list[0]));
	ibv_free_device_list(list);
}

static void unusable_devices_hide_no_others(void **state)
{
	static const struct expected problems[] = {
		{ "b_no_node",
		  ANYVERBS_PROBLEM_NO_NODE,
		  { "/dev/infiniband/uverbs1 is missing", "c 1 5" } },
		{ "c_forbidden", ANYVERBS_PROBLEM_NO_PERMISSION, { "permission", "uverbs2" } },
		{ "d_no_module", ANYVERBS_PROBLEM_NO_MODULE, { "modprobe ib_uverbs", "" } },
		{ "e_no_provider",
		  ANYVERBS_PROBLEM_NO_PROVIDER,
		  { "no provider", "/anyverbs/*.so" } },
		{ "f_new_abi", ANYVERBS_PROBLEM_BAD_PROVIDER, { "ABI version 3", "1 to 2" } },
		{ "g_stale_node",
		  ANYVERBS_PROBLEM_NO_NODE,
		  { "not the character device 231:9", "" } },
	};
	const struct expected *next = problems;

	machine_add_device("a_good", 0, "fake");
	machine_add_device("b_no_node", 1, "fake");
	fake_kernel.node_errors[1] = ENOENT;
	machine_add_device("c_forbidden", 2, "fake");
	fake_kernel.node_errors[2] = EPERM;
	machine_add_device("d_no_module", -1, "fake");
	machine_add_device("e_no_provider", 3, "stranger");
	machine_add_device("f_new_abi", 4, "fake");
	machine_write("3", "class/infiniband_verbs/uverbs4/abi_version");
	machine_add_device("g_stale_node", 5, "fake");
	machine_write("231:9", "class/infiniband_verbs/uverbs5/dev");
	machine_add_device("h_good", 6, "fake");

	assert_string_equal(listed(), "a_good h_good ");
	assert_int_equal(anyverbs_list_problems(check_problem, &next), ARRAY_SIZE(problems));
}

static void software_never_stands_in(void **state)
{
	assert_string_equal(listed(), "hollow0 ");
	machine_add_device("fake0", 0, "fake");
	assert_string_equal(listed(), "fake0 ");
	fake_kernel.node_errors[0] = ENOENT;
	assert_string_equal(listed(), "");
	assert_says(anyverbs_last_error(), "fake0 cannot be used", "uverbs0 is missing");
}

static void the_setting_overrides(void **state)
{
	int count = -1;

	setenv("ANYVERBS_SOFT", "off", 1);
	assert_string_equal(listed(), "");
	assert_says(anyverbs_last_error(), "ANYVERBS_SOFT=on");
	machine_add_device("fake0", 0, "fake");
	setenv("ANYVERBS_SOFT", " On ", 1);
	assert_string_equal(listed(), "fake0 hollow0 ");
	setenv("ANYVERBS_SOFT", "maybe", 1);
	assert_no(ibv_get_device_list(&count), EINVAL, "ANYVERBS_SOFT", "\"maybe\"", "on, off");
	assert_int_equal(count, 0);
}

static void a_software_device_shown_in_sysfs_is_one_device(void **state)
{
	setenv("ANYVERBS_SOFT", "on", 1);
	machine_add_device("hollow0", -1, "");
	assert_string_equal(listed(), "hollow0 ");
	assert_int_equal(anyverbs_list_problems(NULL, NULL), 0);
}

static void devices_keep_their_identity(void **state)
{
	struct ibv_device **list = made(ibv_get_device_list(NULL));
	struct ibv_device *first = list[0];

	ibv_free_device_list(list);
	list = made(ibv_get_device_list(NULL));
	assert_ptr_equal(list[0], first);
	assert_true(anyverbs_device_is_software(first));
	assert_string_equal(anyverbs_device_note(first), "moves no data");
	/* Where vendors' libraries look to see whether a device is theirs. */
	assert_null(*(void **)(first + 1));
	ibv_free_device_list(list);
}

static void malformed_sysfs_is_survived(void **state)
{
	char overlong[200] = "";
	struct rig *rig = *state;
	union ibv_gid gid;
	__be16 pkey;

	memset(overlong, 'x', sizeof(overlong) - 1);
	machine_add_device("fake0", 0, "fake");
	machine_write("01", "class/infiniband/fake0/node_guid");
	machine_write(overlong, "class/infiniband/fake0/node_type");
	machine_write("fe80:00", "class/infiniband/fake0/ports/1/gids/7");
	machine_write("banana", "class/infiniband/fake0/ports/1/pkeys/0");
	fake_kernel.lacks_ioctl = true;
	rig->context = made(setup_open("fake0"));
	assert_int_equal(rig->context->device->node_type, IBV_NODE_UNKNOWN);
	assert_fails(ibv_query_gid(rig->context, 1, 7, &gid) == -1, EIO, "gids/7", "malformed");
	assert_fails(ibv_query_pkey(rig->context, 1, 0, &pkey) == -1, EIO, "pkeys/0", "malformed");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		EMPTY_TEST(sysfs_describes_devices),
		EMPTY_TEST(unusable_devices_hide_no_others),
		EMPTY_TEST(software_never_stands_in),
		EMPTY_TEST(the_setting_overrides),
		EMPTY_TEST(a_software_device_shown_in_sysfs_is_one_device),
		EMPTY_TEST(devices_keep_their_identity),
		EMPTY_TEST(malformed_sysfs_is_survived),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
