// SPDX-License-Identifier: BSD-2-Clause
/* What the core sees of this provider: its devices, their operations, and answers to queries. */
#include <endian.h>
#include <stdio.h>

#include "providers/soft/check/checker.h"
#include "providers/soft/hca/guid.h"
#include "providers/soft/hca/like.h"
#include "providers/soft/os/progress.h"
#include "providers/soft/verbs/port.h"
#include "providers/soft/verbs/verbs.h"
#include "providers/soft/verbs/wait.h"

static int open_context(struct ibv_context *context)
{
	return context_open(context, &checker_ops);
}

static int query_device(struct ibv_context *context, struct ibv_device_attr_ex *attr)
{
	const struct profile *profile = to_hca(context)->profile;
	struct ibv_device_attr *basic = &attr->orig_attr;

	*attr = profile->device;
	snprintf(basic->fw_ver, sizeof(basic->fw_ver), "%s", anyverbs_version());
	basic->node_guid = basic->sys_image_guid = ibv_get_device_guid(context->device);
	return 0;
}

static int query_clock(struct ibv_context *context, struct timespec *raw_clock)
{
	/* Programs take tv_nsec alone for the count of ticks, which is how cards fill it. */
	*raw_clock = (struct timespec){ .tv_nsec = clock_now() };
	return 0;
}

static struct anyverbs_text cite(struct ibv_context *context, const char *key, unsigned int port)
{
	return profile_cite(to_hca(context)->profile, key, port);
}

static const struct anyverbs_ops ops = {
	.size = sizeof(ops),
	.context_size = sizeof(struct context),
	.pd_size = sizeof(struct pd),
	.cq_size = sizeof(struct cq),
	.qp_size = sizeof(struct verbs_qp),
	.srq_size = sizeof(struct srq),
	.ah_size = sizeof(struct ah),
	.xrcd_size = sizeof(struct verbs_xrcd),
	.dm_size = sizeof(struct dm),
	.buf_size = sizeof(struct buf),

	.post_send = soft_post_send,
	.post_recv = soft_post_recv,
	.post_srq_recv = soft_post_srq_recv,
	.poll_cq = soft_poll_cq,
	.req_notify_cq = soft_req_notify_cq,
	.spin_for_event = soft_spin_for_event,
	.collect_events = soft_collect_events,

	.open = open_context,
	.close = context_close,
	.query_device = query_device,
	.query_port = soft_query_port,
	.query_gid = soft_query_gid,
	.query_pkey = soft_query_pkey,
	.query_clock = query_clock,
	.cite = cite,
	.alloc_pd = soft_alloc_pd,
	.dealloc_pd = soft_dealloc_pd,

	.reg_mr = soft_reg_mr,
	.reg_fd_mr = soft_reg_fd_mr,
	.reg_dm_mr = soft_reg_dm_mr,
	.rereg_mr = soft_rereg_mr,
	.dereg_mr = soft_dereg_mr,
	.advise_mr = soft_advise_mr,
	.alloc_mw = soft_alloc_mw,
	.dealloc_mw = soft_dealloc_mw,
	.post_bind_mw = soft_post_bind_mw,

	.create_cq = soft_create_cq,
	.resize_cq = soft_resize_cq,
	.destroy_cq = soft_destroy_cq,
	.create_srq = soft_create_srq,
	.modify_srq = soft_modify_srq,
	.query_srq = soft_query_srq,
	.destroy_srq = soft_destroy_srq,
	.create_qp = soft_create_qp,
	.open_qp = soft_open_qp,
	.modify_qp = soft_modify_qp,
	.query_qp = soft_query_qp,
	.destroy_qp = soft_destroy_qp,
	.attach_mcast = soft_attach_mcast,
	.detach_mcast = soft_detach_mcast,
	.create_ah = soft_create_ah,
	.destroy_ah = soft_destroy_ah,
	.open_xrcd = soft_open_xrcd,
	.close_xrcd = soft_close_xrcd,

	.alloc_dm = soft_alloc_dm,
	.free_dm = soft_free_dm,
	.copy_to_dm = soft_copy_to_dm,
	.copy_from_dm = soft_copy_from_dm,
	.export_dm = soft_export_dm,
	.alloc_buf = soft_alloc_buf,
	.free_buf = soft_free_buf,
	.export_buf = soft_export_buf,
};

static int list_devices(struct anyverbs_device_list *list)
{
	const struct profile *profiles;
	int error = profiles_get(&profiles);
	uint64_t guid = host_guid();

	progress_begin();
	/* A GUID's last byte is left for the ports. */
	for (unsigned int i = 0; i < profiles->count && !error; i++)
		error = anyverbs_add_device(list,
					    &(struct anyverbs_software_device){
						    .size = sizeof(struct anyverbs_software_device),
						    .name = profiles[i].name,
						    .node_guid = htobe64(guid ^ i << 8),
						    .data = (void *)&profiles[i],
					    });
	return error;
}

const struct anyverbs_provider *anyverbs_provider_entry(uint32_t core_version)
{
	static const struct anyverbs_provider provider = {
		.version = ANYVERBS_PROVIDER_VERSION,
		.size = sizeof(provider),
		.name = "soft",
		.note = "a software device, which needs no hardware, kernel module or privilege",
		.flags = ANYVERBS_PROVIDER_FORK_SAFE,
		.ops = &ops,
		.list_devices = list_devices,
	};

	return &provider;
}
