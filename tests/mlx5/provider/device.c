// SPDX-License-Identifier: BSD-2-Clause
/* What the provider claims, and cards or kernels that give it less. */
#include <dlfcn.h>

#include "tests/mlx5/provider/fixture.h"

static void vendor_library_declines_our_devices(void **state)
{
	void *vendor = dlopen("libmlx5.so.1", RTLD_NOW);
	bool (*is_supported)(struct ibv_device * device);
	int (*query_device)(struct ibv_context * context, void *attr);
	void *(*open_device)(struct ibv_device * device, void *attr);
	uint64_t attr[64] = { 0 };

	if (!vendor)
		fail_msg("%s", dlerror());
	is_supported = MUST(dlsym(vendor, "mlx5dv_is_supported"));
	query_device = MUST(dlsym(vendor, "mlx5dv_query_device"));
	open_device = MUST(dlsym(vendor, "mlx5dv_open_device"));
	assert_false(is_supported(rig.context->device));
	assert_int_equal(query_device(rig.context, attr), EOPNOTSUPP);
	assert_null(open_device(rig.context->device, attr));

	/* Its constructor offered itself as the provider, which changes nothing. */
	struct ibv_context *again = MUST(setup_open("mlx5_0"));

	assert_string_equal(anyverbs_device_provider(again->device), "mlx5");
	assert_contains(anyverbs_device_note(again->device), "has not run on silicon");
	assert_int_equal(ibv_close_device(again), 0);
}

static void claims_only_what_it_drives(void **state)
{
	struct ibv_context *context = MUST(setup_open("mlx5_3"));
	struct ibv_device_attr_ex attr = { 0 };

	assert_int_equal(ibv_query_device_ex(context, NULL, &attr), 0);
	assert_int_equal(attr.device_cap_flags_ex, IBV_DEVICE_PORT_ACTIVE_EVENT |
							   IBV_DEVICE_SYS_IMAGE_GUID |
							   IBV_DEVICE_RC_RNR_NAK_GEN);
	assert_int_equal(attr.orig_attr.device_cap_flags, attr.device_cap_flags_ex);
	assert_int_equal(attr.odp_caps.per_transport_caps.rc_odp_caps, IBV_ODP_SUPPORT_SEND);
	assert_false(attr.orig_attr.max_mw || attr.max_dm_size || attr.tm_caps.max_num_tags ||
		     attr.raw_packet_caps || attr.max_wq_type_rq || attr.xrc_odp_caps ||
		     attr.rss_caps.max_rwq_indirection_tables);
	assert_int_equal(ibv_close_device(context), 0);
}

static void refuses_what_it_does_not_drive(void **state)
{
	struct ibv_qp_init_attr_ex attr = qp_request(IBV_QPT_RAW_PACKET);

	assert_null(ibv_create_qp_ex(rig.context, &attr));
	assert_int_equal(errno, EOPNOTSUPP);
	assert_reason("RAW_PACKET");

	attr = qp_request(IBV_QPT_RC);
	attr.send_ops_flags |= IBV_QP_EX_WITH_BIND_MW;
	assert_null(ibv_create_qp_ex(rig.context, &attr));
	assert_int_equal(errno, EOPNOTSUPP);
	assert_reason("BIND_MW");
}

static void everything_can_be_destroyed_after_unplug(void **state)
{
	struct ibv_qp_init_attr_ex attr = qp_request(IBV_QPT_RC);
	struct ibv_qp *qp = looped_qp(&attr);
	struct ibv_async_event event;
	struct ibv_wc wc;

	assert_int_equal(post_write(qp, 1, rig_sge(&rig, 0, 8), IBV_SEND_SIGNALED), 0);
	mlx5_model_step();
	mlx5_model_unplug();
	assert_int_equal(ibv_get_async_event(rig.context, &event), 0);
	assert_int_equal(event.event_type, IBV_EVENT_DEVICE_FATAL);
	ibv_ack_async_event(&event);

	assert_null(ibv_create_qp_ex(rig.context, &attr));
	assert_int_equal(errno, EIO);
	assert_int_equal(ibv_resize_cq(cq, 1000), EIO);
	expect_completion(cq, 1, IBV_WC_SUCCESS);
	assert_int_equal(ibv_destroy_qp(qp), 0);
	assert_int_equal(ibv_poll_cq(cq, 1, &wc), 0);
}

static void reopen_with(unsigned int quirks)
{
	assert_int_equal(tear_down(NULL), 0);
	mlx5_model_set_quirks(quirks);
	set_up(NULL);
}

static void works_where_wc_mappings_are_refused(void **state)
{
	struct ibv_qp_init_attr_ex attr;
	struct domain domain;
	struct ibv_qp *qp;

	reopen_with(MLX5_MODEL_NO_WC_MAPPINGS);
	attr = qp_request(IBV_QPT_RC);
	qp = looped_qp(&attr);
	expect_working(qp);
	assert_int_equal(ibv_destroy_qp(qp), 0);
	/* It can have no dynamic BlueFlame register, and makes do with a static one. */
	domain = domain_new();
	expect_working(domain.qp);
	domain_free(&domain);
}

static void atomics_are_refused_where_the_card_has_none(void **state)
{
	struct ibv_sge sge;
	struct ibv_send_wr *bad, wr = { .sg_list = &sge, .num_sge = 1 };
	struct ibv_qp_init_attr_ex attr;
	struct ibv_qp_ex *qp;

	reopen_with(MLX5_MODEL_NO_ATOMICS);
	attr = qp_request(IBV_QPT_RC);
	assert_null(ibv_create_qp_ex(rig.context, &attr));
	assert_int_equal(errno, EOPNOTSUPP);
	assert_reason("ATOMIC_FETCH_AND_ADD");

	attr.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE;
	qp = ibv_qp_to_qp_ex(looped_qp(&attr));
	sge = rig_sge(&rig, 0, 8);
	for (wr.opcode = IBV_WR_ATOMIC_CMP_AND_SWP; wr.opcode <= IBV_WR_ATOMIC_FETCH_AND_ADD;
	     wr.opcode++) {
		assert_int_equal(ibv_post_send(&qp->qp_base, &wr, &bad), EINVAL);
		assert_reason("cannot do on this device");
	}
	ibv_wr_start(qp);
	ibv_wr_atomic_fetch_add(qp, rig.mr->rkey, RIG_IOVA, 1);
	ibv_wr_set_sge(qp, sge.lkey, sge.addr, sge.length);
	expect_batch_refused(qp, "cannot do on this device");
	ibv_wr_abort(qp);
	expect_working(&qp->qp_base);
	assert_int_equal(ibv_destroy_qp(&qp->qp_base), 0);
}

static void expect_confidential_guest(const void *object)
{
	assert_null(object);
	assert_int_equal(errno, EOPNOTSUPP);
	assert_reason("IBV_DEVICE_CC_DMA_BOUNCE");
	assert_reason("ANYVERBS_DRIVER=system");
}

static void confidential_guest_is_told_why(void **state)
{
	struct ibv_srq_init_attr srq_attr = { .attr = { 4, 1, 0 } };
	struct ibv_device_attr_ex attr;
	struct ibv_context *context;
	struct ibv_pd *pd;

	mlx5_model_set_quirks(MLX5_MODEL_CC_DMA_BOUNCE);
	context = MUST(setup_open("mlx5_0"));
	MUST(!ibv_query_device_ex(context, NULL, &attr));
	assert_true(attr.device_cap_flags_ex & IBV_DEVICE_CC_DMA_BOUNCE);
	pd = MUST(ibv_alloc_pd(context));
	expect_confidential_guest(ibv_create_cq(context, 4, NULL, NULL, 0));
	expect_confidential_guest(ibv_create_srq(pd, &srq_attr));
	expect_confidential_guest(ibv_reg_mr(pd, rig.memory, 8, 0));
	assert_int_equal(ibv_dealloc_pd(pd), 0);
	assert_int_equal(ibv_close_device(context), 0);
}

int run_device_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST(vendor_library_declines_our_devices),
		TEST(claims_only_what_it_drives),
		TEST(refuses_what_it_does_not_drive),
		TEST(works_where_wc_mappings_are_refused),
		TEST(atomics_are_refused_where_the_card_has_none),
		TEST(confidential_guest_is_told_why),
		TEST(everything_can_be_destroyed_after_unplug),
	};

	return cmocka_run_group_tests_name("device", tests, NULL, NULL);
}
