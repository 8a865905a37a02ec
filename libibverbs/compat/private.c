/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * rdma-core's private names, which exist here only so that its vendor libraries load.
 *
 * perftest, UCX, libfabric and pyverbs link libmlx5 or libefa, which bind these at load time. Those
 * libraries never drive a device of ours, so only the first few functions are ever called.
 */
#include "libibverbs/core.h"

/* Releases 34 to 56 share one version. Every name is given all of them. */
#define IN_VERSION(function, name, version)                                                      \
	extern __typeof__(function) compat_##name##_##version __attribute__((alias(#function))); \
	__asm__(".symver compat_" #name "_" #version ", " #name "@IBVERBS_PRIVATE_" #version)

#define PRIVATE(function, name)         \
	IN_VERSION(function, name, 34); \
	IN_VERSION(function, name, 57); \
	IN_VERSION(function, name, 59); \
	IN_VERSION(function, name, 64); \
	IN_VERSION(function, name, 65)

/* Constructors announce their driver, and log. */
static void ignore(void)
{
}

IN_VERSION(ignore, verbs_register_driver_34, 34);
IN_VERSION(ignore, verbs_register_driver_57, 57);
IN_VERSION(ignore, verbs_register_driver_59, 59);
IN_VERSION(ignore, verbs_register_driver_64, 64);
IN_VERSION(ignore, verbs_register_driver_65, 65);
PRIVATE(ignore, __verbs_log);

static bool never;

PRIVATE(never, verbs_allow_disassociate_destroy);

/* ibv_devinfo and pyverbs need true answers, in sysfs's terms: 1 is RoCE v2, 0 anything else. */
static int gid_type(struct ibv_context *context, uint8_t port, unsigned int index, int *type)
{
	struct ibv_gid_entry entry;
	int error = context_check(context) ?: gid_read(context, "index", port, index, &entry);

	if (error && error != -ENODATA)
		return error;
	*type = !error && entry.gid_type == IBV_GID_TYPE_ROCE_V2;
	return 0;
}

static int query_gid_type(struct ibv_context *context, uint8_t port, unsigned int index, int *type)
{
	return VERB_MINUS_ONE("ibv_query_gid_type", gid_type(context, port, index, type));
}

PRIVATE(query_gid_type, ibv_query_gid_type);

/* Newer releases declare this for programs, but export it as private. */
static const char *opcode_str(enum ibv_wr_opcode opcode)
{
	return ibv_wr_opcode_str(opcode);
}

PRIVATE(opcode_str, ibv_wr_opcode_str);

static int refuse(void)
{
	return anyverbs_set_error("vendor library", EOPNOTSUPP,
				  "rdma-core's vendor libraries can be loaded, but cannot drive a "
				  "device of anyverbs");
}

static void *refuse_pointer(void)
{
	refuse();
	return NULL;
}

PRIVATE(refuse_pointer, _verbs_init_and_alloc_context);
PRIVATE(refuse_pointer, ibv_dmabuf_heap_alloc);
PRIVATE(refuse_pointer, ibv_dmabuf_heap_cc_shared_init);
PRIVATE(refuse_pointer, verbs_open_device);

PRIVATE(refuse, execute_ioctl);
PRIVATE(refuse, ibv_cmd_advise_mr);
PRIVATE(refuse, ibv_cmd_alloc_dm);
PRIVATE(refuse, ibv_cmd_alloc_dmah);
PRIVATE(refuse, ibv_cmd_alloc_mw);
PRIVATE(refuse, ibv_cmd_alloc_pd);
PRIVATE(refuse, ibv_cmd_attach_mcast);
PRIVATE(refuse, ibv_cmd_close_xrcd);
PRIVATE(refuse, ibv_cmd_create_ah);
PRIVATE(refuse, ibv_cmd_create_comp_cntr);
PRIVATE(refuse, ibv_cmd_create_counters);
PRIVATE(refuse, ibv_cmd_create_cq);
PRIVATE(refuse, ibv_cmd_create_cq_ex);
PRIVATE(refuse, ibv_cmd_create_cq_ex2);
PRIVATE(refuse, ibv_cmd_create_flow);
PRIVATE(refuse, ibv_cmd_create_flow_action_esp);
PRIVATE(refuse, ibv_cmd_create_qp);
PRIVATE(refuse, ibv_cmd_create_qp_ex);
PRIVATE(refuse, ibv_cmd_create_qp_ex2);
PRIVATE(refuse, ibv_cmd_create_rwq_ind_table);
PRIVATE(refuse, ibv_cmd_create_srq);
PRIVATE(refuse, ibv_cmd_create_srq_ex);
PRIVATE(refuse, ibv_cmd_create_wq);
PRIVATE(refuse, ibv_cmd_dealloc_mw);
PRIVATE(refuse, ibv_cmd_dealloc_pd);
PRIVATE(refuse, ibv_cmd_dereg_mr);
PRIVATE(refuse, ibv_cmd_destroy_ah);
PRIVATE(refuse, ibv_cmd_destroy_comp_cntr);
PRIVATE(refuse, ibv_cmd_destroy_counters);
PRIVATE(refuse, ibv_cmd_destroy_cq);
PRIVATE(refuse, ibv_cmd_destroy_flow);
PRIVATE(refuse, ibv_cmd_destroy_flow_action);
PRIVATE(refuse, ibv_cmd_destroy_qp);
PRIVATE(refuse, ibv_cmd_destroy_rwq_ind_table);
PRIVATE(refuse, ibv_cmd_destroy_srq);
PRIVATE(refuse, ibv_cmd_destroy_wq);
PRIVATE(refuse, ibv_cmd_detach_mcast);
PRIVATE(refuse, ibv_cmd_export_dmabuf_fd);
PRIVATE(refuse, ibv_cmd_free_dm);
PRIVATE(refuse, ibv_cmd_free_dmah);
PRIVATE(refuse, ibv_cmd_get_context);
PRIVATE(refuse, ibv_cmd_inc_comp_cntr);
PRIVATE(refuse, ibv_cmd_inc_err_comp_cntr);
PRIVATE(refuse, ibv_cmd_modify_cq);
PRIVATE(refuse, ibv_cmd_modify_flow_action_esp);
PRIVATE(refuse, ibv_cmd_modify_qp);
PRIVATE(refuse, ibv_cmd_modify_qp_ex);
PRIVATE(refuse, ibv_cmd_modify_srq);
PRIVATE(refuse, ibv_cmd_modify_wq);
PRIVATE(refuse, ibv_cmd_open_qp);
PRIVATE(refuse, ibv_cmd_open_xrcd);
PRIVATE(refuse, ibv_cmd_qp_attach_comp_cntr);
PRIVATE(refuse, ibv_cmd_query_comp_cntr_caps);
PRIVATE(refuse, ibv_cmd_query_context);
PRIVATE(refuse, ibv_cmd_query_device_any);
PRIVATE(refuse, ibv_cmd_query_mr);
PRIVATE(refuse, ibv_cmd_query_port);
PRIVATE(refuse, ibv_cmd_query_port_speed);
PRIVATE(refuse, ibv_cmd_query_qp);
PRIVATE(refuse, ibv_cmd_query_srq);
PRIVATE(refuse, ibv_cmd_read_counters);
PRIVATE(refuse, ibv_cmd_reg_dm_mr);
PRIVATE(refuse, ibv_cmd_reg_dmabuf_mr);
PRIVATE(refuse, ibv_cmd_reg_mr);
PRIVATE(refuse, ibv_cmd_reg_mr_ex);
PRIVATE(refuse, ibv_cmd_rereg_mr);
PRIVATE(refuse, ibv_cmd_resize_cq);
PRIVATE(refuse, ibv_cmd_set_comp_cntr);
PRIVATE(refuse, ibv_cmd_set_err_comp_cntr);
PRIVATE(refuse, ibv_dmabuf_heap_destroy);
PRIVATE(refuse, ibv_dmabuf_heap_free);
PRIVATE(refuse, verbs_init_cq);
PRIVATE(refuse, verbs_set_ops);
PRIVATE(refuse, verbs_uninit_context);
