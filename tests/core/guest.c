/* SPDX-License-Identifier: BSD-2-Clause */
/* The core on a real kernel, as root with rxe0 at 192.0.2.2: what no fake can vouch for. */
#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/core/checks.h"

#define NOBODY 65534
#define IPV4_GID 1

static char memory[4096];

static int open_rig(void **state)
{
	static struct rig rig;

	rig_open(&rig, "rxe0");
	*state = &rig;
	return 0;
}

static int close_rig(void **state)
{
	rig_close(*state);
	return 0;
}

static void expect_success(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	int count;

	while (!(count = ibv_poll_cq(cq, 1, &wc)))
		usleep(1000);
	assert_true(count == 1 && wc.status == IBV_WC_SUCCESS);
}

/* Creates, connects, uses and destroys a QP that writes to itself. */
static void write_to_self(void *argument)
{
	struct rig *rig = argument;
	struct ibv_mr *mr = made(ibv_reg_mr(rig->pd, memory, sizeof(memory),
					    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
	struct ibv_cq *cq = made(ibv_create_cq(rig->context, 4, NULL, NULL, 0));
	struct ibv_qp_init_attr init = rig_qp_attr(&(struct rig){ .cq = cq }, IBV_QPT_RC);
	struct ibv_qp *qp = made(ibv_create_qp(rig->pd, &init));
	struct ibv_qp_attr attr = path_attr(IPV4_GID);
	struct ibv_sge sge = { (uintptr_t)memory, 16, mr->lkey };
	struct ibv_send_wr wr = {
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IBV_WR_RDMA_WRITE,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = { (uintptr_t)memory + 100, mr->rkey },
	};
	struct ibv_send_wr *bad_wr;

	memset(memory, 0, sizeof(memory));
	snprintf(memory, 16, "from %d", getpid());
	attr.dest_qp_num = qp->qp_num;
	attr.timeout = 20;
	setup_connect(qp, attr);
	assert_ok(ibv_post_send(qp, &wr, &bad_wr));
	expect_success(cq);
	assert_string_equal(memory + 100, memory);
	assert_ok(ibv_query_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV, &init));
	assert_int_equal(attr.qp_state, IBV_QPS_RTS);
	assert_string_equal(anyverbs_gid_text(&attr.ah_attr.grh.dgid).text, "192.0.2.2");
	assert_ok(ibv_destroy_qp(qp) || ibv_destroy_cq(cq) || ibv_dereg_mr(mr));
}

/* Without this, the tests below would pass on a kernel that never needed the ioctl. */
static void assert_write_is_refused(struct rig *rig)
{
	assert_true(write(rig->context->cmd_fd, memory, 1) < 0 && errno == EACCES);
}

static void work_and_close(void *argument)
{
	struct rig *rig = argument;

	assert_write_is_refused(rig);
	write_to_self(rig);
	assert_ok(ibv_close_device(rig->context));
}

static void a_forked_child_keeps_working(void **state)
{
	struct rig *rig = *state;

	in_child(work_and_close, rig);
	/* Its close took nothing from us. */
	setup_connect(rig->qp, path_attr(IPV4_GID));
	write_to_self(rig);
}

static void drop_privileges(void *unused)
{
	struct rig rig;

	rig_open(&rig, "rxe0");
	assert_int_equal(setgid(NOBODY) | setuid(NOBODY), 0);
	assert_write_is_refused(&rig);
	write_to_self(&rig);
	rig_close(&rig);
}

static void dropped_privileges_keep_working(void **state)
{
	in_child(drop_privileges, NULL);
}

static void write_other_half(void *page)
{
	((char *)page)[3000] = 1;
}

static void half_a_page_survives_a_fork(void **state)
{
	char *page = made(aligned_alloc(4096, 4096));
	struct ibv_mr *mr;

	assert_ok(ibv_fork_init());
	assert_int_equal(ibv_is_fork_initialized(), IBV_FORK_UNNEEDED);
	mr = made(ibv_reg_mr(((struct rig *)*state)->pd, page, 2048, IBV_ACCESS_LOCAL_WRITE));
	in_child(write_other_half, page);
	assert_ok(ibv_dereg_mr(mr));
	free(page);
}

static void netlink_and_sysfs_agree(void **state)
{
	struct ibv_device *by_netlink = ((struct rig *)*state)->context->device;
	struct rig rig;

	/* The same folder, by a name that rules netlink out. */
	setenv("SYSFS_PATH", "/sys/.", 1);
	rig_open(&rig, "rxe0");
	unsetenv("SYSFS_PATH");
	assert_true(ibv_get_device_index(by_netlink) >= 0);
	assert_int_equal(ibv_get_device_index(rig.context->device), -1);
	assert_string_equal(rig.context->device->dev_name, by_netlink->dev_name);
	assert_int_equal(rig.context->device->node_type, by_netlink->node_type);
	assert_int_equal(ibv_get_device_guid(rig.context->device), ibv_get_device_guid(by_netlink));
	write_to_self(&rig);
	rig_close(&rig);
}

static void pin_too_much(void *argument)
{
	struct rig *rig = argument;
	char *pages =
		mmap(NULL, 64 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *mr;

	limit_locked_memory(65536);
	mr = made(ibv_reg_mr(rig->pd, pages, 8192, 0));
	assert_no(ibv_reg_mr(rig->pd, pages, 64 << 20, 0), ENOMEM, "pins 67108864 bytes",
		  "8192 are pinned", "is 65536 bytes");
	assert_ok(ibv_dereg_mr(mr));
	limit_locked_memory(0);
	assert_no(ibv_reg_mr(rig->pd, pages, 8, 0), EPERM, "RLIMIT_MEMLOCK is 0");
}

static void real_refusals_are_explained(void **state)
{
	struct rig *rig = *state;
	char *pages = mmap(NULL, 8192, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_qp_attr attr = path_attr(100);

	assert_ok(move_qp(rig->qp, attr, IBV_QPS_INIT, MASK_INIT));
	assert_errno(move_qp(rig->qp, attr, IBV_QPS_RTR, MASK_RTR), ENODATA, "sgid_index is 100",
		     "1 (192.0.2.2, RoCE v2)");
	attr.ah_attr.is_global = 0;
	assert_errno(move_qp(rig->qp, attr, IBV_QPS_RTR, MASK_RTR), EINVAL, "ah_attr.is_global");
	assert_errno(move_qp(rig->qp, path_attr(0), IBV_QPS_RTR, MASK_RTR), EINVAL,
		     "both must be IPv4");
	assert_no(ibv_reg_mr(rig->pd, pages, 8192, IBV_ACCESS_LOCAL_WRITE), EFAULT, "read-only");
	munmap(pages + 4096, 4096);
	assert_no(ibv_reg_mr(rig->pd, pages, 8192, 0), EFAULT, "offset 4096", "not mapped");
	munmap(pages, 4096);
	assert_no(ibv_reg_dmabuf_mr(rig->pd, 0, 8, 0, 0, 0), EOPNOTSUPP, "REG_DMABUF_MR");
	in_child(pin_too_much, rig);
}

static void an_imported_context_shares_objects(void **state)
{
	struct rig *rig = *state, view = { 0 };
	struct ibv_mr *original = made(ibv_reg_mr(rig->pd, memory, 100, 0));
	struct ibv_mr *mr;

	view.context = made(ibv_import_device(dup(rig->context->cmd_fd)));
	view.pd = made(ibv_import_pd(view.context, rig->pd->handle));
	mr = made(ibv_import_mr(view.pd, original->handle));
	assert_int_equal(mr->lkey, original->lkey);
	assert_no(ibv_import_mr(view.pd, 9999), ENOENT, "mr_handle 9999");
	write_to_self(&view);
	ibv_unimport_mr(mr);
	ibv_unimport_pd(view.pd);
	assert_ok(ibv_close_device(view.context) || ibv_dereg_mr(original));
}

static void expect_event(struct ibv_context *context, enum ibv_event_type type, const void *object)
{
	struct pollfd events = { .fd = context->async_fd, .events = POLLIN };
	struct ibv_async_event event;

	assert_int_equal(poll(&events, 1, 20000), 1);
	assert_ok(ibv_get_async_event(context, &event));
	ibv_ack_async_event(&event);
	assert_int_equal(event.event_type, type);
	assert_ptr_equal(event.element.qp, object);
}

static void post_empty(struct ibv_qp *qp, enum ibv_wr_opcode opcode)
{
	struct ibv_send_wr *bad, wr = { .opcode = opcode };

	assert_ok(ibv_post_send(qp, &wr, &bad));
}

/* A QP that is its own peer and signals every request. */
static struct ibv_qp *looped_qp(struct ibv_pd *pd, struct ibv_cq *cq, struct ibv_srq *srq)
{
	struct ibv_qp_init_attr init = rig_qp_attr(&(struct rig){ .cq = cq }, IBV_QPT_RC);
	struct ibv_qp_attr attr = path_attr(IPV4_GID);
	struct ibv_qp *qp;

	init.srq = srq;
	init.sq_sig_all = 1;
	qp = made(ibv_create_qp(pd, &init));
	attr.dest_qp_num = qp->qp_num;
	attr.timeout = 20;
	setup_connect(qp, attr);
	return qp;
}

static void import_and_raise_events(void *argument)
{
	struct rig *rig = argument;
	struct ibv_context *context = made(ibv_import_device(dup(rig->context->cmd_fd)));
	struct ibv_pd *pd = made(ibv_import_pd(context, rig->pd->handle));
	struct ibv_comp_channel *channel = made(ibv_create_comp_channel(context));
	struct ibv_cq *cq = made(ibv_create_cq(context, 16, NULL, channel, 0));
	struct ibv_cq *small = made(ibv_create_cq(context, 1, NULL, NULL, 0));
	struct ibv_srq_init_attr srq_attr = { .attr = { 4, 1, 0 } };
	struct ibv_srq *srq = made(ibv_create_srq(pd, &srq_attr));
	struct ibv_qp *qp = looped_qp(pd, cq, srq), *overrunner = looped_qp(pd, small, NULL);
	struct ibv_recv_wr *bad, recv = { 0 };
	struct ibv_cq *signalled;
	void *unused;

	assert_ok(ibv_post_srq_recv(srq, &recv, &bad));
	assert_ok(ibv_modify_srq(srq, &(struct ibv_srq_attr){ .srq_limit = 1 }, IBV_SRQ_LIMIT));
	assert_ok(ibv_req_notify_cq(cq, 0));
	post_empty(qp, IBV_WR_SEND);
	expect_event(context, IBV_EVENT_SRQ_LIMIT_REACHED, srq);
	assert_ok(ibv_get_cq_event(channel, &signalled, &unused));
	assert_ptr_equal(signalled, cq);
	ibv_ack_cq_events(cq, 1);

	for (int i = 0; i <= small->cqe; i++)
		post_empty(overrunner, IBV_WR_RDMA_WRITE);
	expect_event(context, IBV_EVENT_CQ_ERR, small);

	assert_ok(move_qp(qp, (struct ibv_qp_attr){ .en_sqd_async_notify = 1 }, IBV_QPS_SQD,
			  IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
	expect_event(context, IBV_EVENT_SQ_DRAINED, qp);

	assert_false(is_readable(rig->context->async_fd));
	assert_ok(ibv_destroy_qp(qp) || ibv_destroy_qp(overrunner) || ibv_destroy_srq(srq));
	assert_ok(ibv_destroy_cq(cq) || ibv_destroy_cq(small) || ibv_destroy_comp_channel(channel));
}

static void an_importer_gets_its_own_events(void **state)
{
	in_child(import_and_raise_events, *state);
}

static void a_zero_based_region_keeps_its_iova(void **state)
{
	const uint64_t iova = 0x5000 + (uintptr_t)memory % 4096;
	struct rig *rig = *state;
	struct ibv_mr *mr = ibv_reg_mr_iova(rig->pd, memory, 200, iova,
					    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
						    IBV_ACCESS_ZERO_BASED);
	struct ibv_sge sge = { .addr = iova, .length = 1 };
	struct ibv_send_wr *bad, wr = { .sg_list = &sge,
					.num_sge = 1,
					.opcode = IBV_WR_RDMA_WRITE,
					.wr.rdma.remote_addr = iova + 100 };
	struct ibv_qp *qp;

	if (!mr && errno == EOPNOTSUPP) {
		print_message(
			"this rxe refuses IBV_ACCESS_ZERO_BASED; that of Linux 6.1 takes it\n");
		skip();
	}
	mr = made(mr);
	sge.lkey = mr->lkey;
	wr.wr.rdma.rkey = mr->rkey;
	qp = looped_qp(rig->pd, rig->cq, NULL);
	memory[0] = 42;
	memory[100] = 0;
	assert_ok(ibv_post_send(qp, &wr, &bad));
	expect_success(rig->cq);
	assert_int_equal(memory[100], 42);
	assert_ok(ibv_destroy_qp(qp) || ibv_dereg_mr(mr));
}

static void ethernet_addresses_are_resolved(void **state)
{
	struct ibv_context *context = ((struct rig *)*state)->context;
	struct ibv_ah_attr attr = path_attr(IPV4_GID).ah_attr;
	uint8_t mac[ETHERNET_LL_SIZE];
	union ibv_gid link_local;
	uint16_t vlan;

	/* The link-local GID is made from the interface's own MAC address. */
	assert_ok(ibv_query_gid(context, 1, 0, &link_local));
	assert_ok(ibv_resolve_eth_l2_from_gid(context, &attr, mac, &vlan));
	assert_memory_equal(mac + 3, link_local.raw + 13, 3);
	assert_int_equal(vlan, 0xffff);
	memcpy(attr.grh.dgid.raw + 12, (uint8_t[]){ 239, 129, 2, 3 }, 4);
	assert_ok(ibv_resolve_eth_l2_from_gid(context, &attr, mac, NULL));
	assert_memory_equal(mac, "\x01\x00\x5e\x01\x02\x03", sizeof(mac));
}

static void every_reply_is_defined(void **state)
{
	struct rig *rig = *state;
	struct ibv_srq_init_attr srq_attr = { .attr = { 4, 1, 0 } };
	struct ibv_srq *srq = made(ibv_create_srq(rig->pd, &srq_attr));
	struct ibv_mw *mw = made(ibv_alloc_mw(rig->pd, IBV_MW_TYPE_2));
	struct ibv_qp_attr path = path_attr(IPV4_GID);
	struct ibv_ah *ah = made(ibv_create_ah(rig->pd, &path.ah_attr));
	struct ibv_device_attr_ex device;
	struct ibv_port_attr port;
	struct ibv_gid_entry gid;

	/* memcheck objects when a branch depends on bytes that it did not see written. */
	assert_ok(ibv_query_device_ex(rig->context, NULL, &device));
	assert_ok(ibv_query_port(rig->context, 1, &port));
	assert_ok(ibv_query_gid_ex(rig->context, 1, IPV4_GID, &gid, 0));
	assert_ok(ibv_query_srq(srq, &srq_attr.attr) || ibv_resize_cq(rig->cq, 100));
	assert_true(device.orig_attr.max_qp > 0 && !device.max_dm_size);
	assert_true(port.state == IBV_PORT_ACTIVE && gid.ndev_ifindex);
	assert_true(srq_attr.attr.max_wr >= 4 && rig->cq->cqe >= 100 && mw->rkey);
	assert_ok(ibv_destroy_ah(ah) || ibv_dealloc_mw(mw) || ibv_destroy_srq(srq));
	write_to_self(rig);
	/* And again through the ioctl. */
	in_child(write_to_self, rig);
}

static int count_device_mappings(void)
{
	FILE *maps = made(fopen("/proc/self/maps", "re"));
	char line[512];
	int count = 0;

	while (fgets(line, sizeof(line), maps))
		count += strstr(line, "/infiniband/") != NULL;
	fclose(maps);
	return count;
}

static void closing_returns_mappings_and_descriptors(void **state)
{
	int mappings = count_device_mappings(), descriptors = count_descriptors();
	struct rig rig;

	rig_open(&rig, "rxe0");
	assert_true(count_device_mappings() > mappings);
	assert_ok(ibv_close_device(rig.context));
	assert_errno(ibv_destroy_cq(rig.cq), ENODEV, "closed");
	assert_int_equal(count_device_mappings(), mappings);
	assert_int_equal(count_descriptors(), descriptors);
}

static void only_the_needed_provider_is_loaded(void **state)
{
	FILE *maps = made(fopen("/proc/self/maps", "re"));
	char line[512];

	while (fgets(line, sizeof(line), maps))
		if (strstr(line, "/lib/anyverbs/"))
			assert_says(line, "/rxe.so");
	fclose(maps);
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, open_rig, close_rig)

/* An argument is a pattern that chooses tests. */
int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		TEST(only_the_needed_provider_is_loaded),
		TEST(a_forked_child_keeps_working),
		TEST(dropped_privileges_keep_working),
		TEST(half_a_page_survives_a_fork),
		TEST(netlink_and_sysfs_agree),
		TEST(real_refusals_are_explained),
		TEST(an_imported_context_shares_objects),
		TEST(an_importer_gets_its_own_events),
		TEST(a_zero_based_region_keeps_its_iova),
		TEST(ethernet_addresses_are_resolved),
		TEST(every_reply_is_defined),
		TEST(closing_returns_mappings_and_descriptors),
	};

	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
