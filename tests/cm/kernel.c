/* SPDX-License-Identifier: BSD-2-Clause */
/* What only the kernel's back end has. Runs in the guest, on rxe0. */
#include <sys/syscall.h>

#include "kernel-headers/ucma.h"
#include "tests/cm/library.h"

#define ASSIGNED_GROUP "239.7.7.7"

static bool assign_groups;

/*
 * The guest has no InfiniBand fabric. This takes the library's writes, and does what a subnet
 * administrator would: it puts a new group in place of the zero address.
 */
__attribute__((visibility("default"))) ssize_t write(int fd, const void *bytes, size_t size)
{
	struct {
		struct rdma_ucm_cmd_hdr header;
		struct rdma_ucm_join_mcast join;
	} command;

	if (!assign_groups || size != sizeof(command))
		return syscall(SYS_write, fd, bytes, size);
	memcpy(&command, bytes, size);
	if (command.header.cmd == RDMA_USER_CM_CMD_JOIN_MCAST &&
	    !memcmp(&command.join.addr, at("0.0.0.0", 0), sizeof(struct sockaddr_in)))
		memcpy(&command.join.addr, at(ASSIGNED_GROUP, 0), sizeof(struct sockaddr_in));
	return syscall(SYS_write, fd, &command, size);
}

static void the_kernel_judges_the_zero_group(void **state)
{
	static const uint8_t assigned[] = { 239, 7, 7, 7 };
	struct rdma_cm_id *id = new_id(clients, RDMA_PS_UDP);
	struct rdma_cm_event *event;

	assert_false(rdma_bind_addr(id, at(KERNEL_ADDRESS, 0)));
	give_qp(id);
	assert_refused(rdma_join_multicast(id, at("0.0.0.0", 0), NULL), EINVAL, "cannot join");

	assign_groups = true;
	assert_false(rdma_join_multicast(id, at("0.0.0.0", 0), NULL));
	event = next_event(clients);
	assert_int_equal(event->event, RDMA_CM_EVENT_MULTICAST_JOIN);
	assert_memory_equal(&event->param.ud.ah_attr.grh.dgid.raw[12], assigned, 4);
	rdma_ack_cm_event(event);
	assert_false(rdma_leave_multicast(id, at("0.0.0.0", 0)));
	drop(id);
}

/* The script "autoload" has removed rdma_ucm, and soft0 is listed. */
static void the_kernels_device_keeps_its_address(void **state)
{
	struct rdma_cm_id *id = new_listener(servers, RDMA_PS_TCP, KERNEL_ADDRESS, 0);

	assert_string_equal(device_of(id), "rxe0");
	drop(id);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(the_kernels_device_keeps_its_address),
		TEST(the_kernel_judges_the_zero_group),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
