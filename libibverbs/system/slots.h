/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The inline control verbs, which programs call through a member of struct verbs_context. Posting,
 * polling and reading the clock are not here: those slots stay the vendor's.
 *
 *	SLOT(member, convention, result, name, explanation, (type, parameter)...)
 */
/* clang-format off */

SLOT(query_device_ex, STATUS, int, ibv_query_device_ex, NONE,
     (struct ibv_context *, context), (const struct ibv_query_device_ex_input *, input),
     (struct ibv_device_attr_ex *, attr), (size_t, attr_size))
SLOT(query_port, STATUS, int, ibv_query_port, explain_port(failure, port_num),
     (struct ibv_context *, context), (uint8_t, port_num), (struct ibv_port_attr *, port_attr),
     (size_t, port_attr_len))

SLOT(alloc_td, POINTER, struct ibv_td *, ibv_alloc_td, NONE,
     (struct ibv_context *, context), (struct ibv_td_init_attr *, init_attr))
SLOT(dealloc_td, STATUS, int, ibv_dealloc_td,
     explain_busy(failure, "thread domain", "a parent domain"), (struct ibv_td *, td))
SLOT(alloc_parent_domain, POINTER, struct ibv_pd *, ibv_alloc_parent_domain, NONE,
     (struct ibv_context *, context), (struct ibv_parent_domain_init_attr *, attr))
SLOT(open_xrcd, POINTER, struct ibv_xrcd *, ibv_open_xrcd, NONE,
     (struct ibv_context *, context), (struct ibv_xrcd_init_attr *, xrcd_init_attr))
SLOT(close_xrcd, STATUS, int, ibv_close_xrcd, explain_busy(failure, "XRCD", "a QP or SRQ"),
     (struct ibv_xrcd *, xrcd))

SLOT(context.ops.alloc_mw, POINTER, struct ibv_mw *, ibv_alloc_mw, NONE,
     (struct ibv_pd *, pd), (enum ibv_mw_type, type))
SLOT(context.ops.dealloc_mw, STATUS, int, ibv_dealloc_mw, NONE, (struct ibv_mw *, mw))
SLOT(advise_mr, STATUS, int, ibv_advise_mr, NONE,
     (struct ibv_pd *, pd), (enum ibv_advise_mr_advice, advice), (uint32_t, flags),
     (struct ibv_sge *, sg_list), (uint32_t, num_sge))
SLOT(alloc_null_mr, POINTER, struct ibv_mr *, ibv_alloc_null_mr, NONE, (struct ibv_pd *, pd))
SLOT(alloc_dm, POINTER, struct ibv_dm *, ibv_alloc_dm, NONE,
     (struct ibv_context *, context), (struct ibv_alloc_dm_attr *, attr))
SLOT(free_dm, STATUS, int, ibv_free_dm, explain_busy(failure, "DM", "an MR"), (struct ibv_dm *, dm))
SLOT(reg_dm_mr, POINTER, struct ibv_mr *, ibv_reg_dm_mr, explain_access(failure, access),
     (struct ibv_pd *, pd), (struct ibv_dm *, dm), (uint64_t, dm_offset), (size_t, length),
     (unsigned int, access))

SLOT(create_cq_ex, POINTER, struct ibv_cq_ex *, ibv_create_cq_ex,
     explain_cq(failure, cq_attr->cqe, cq_attr->comp_vector),
     (struct ibv_context *, context), (struct ibv_cq_init_attr_ex *, cq_attr))
SLOT(modify_cq, STATUS, int, ibv_modify_cq, NONE,
     (struct ibv_cq *, cq), (struct ibv_modify_cq_attr *, attr))
SLOT(create_srq_ex, POINTER, struct ibv_srq *, ibv_create_srq_ex, explain_srq(failure, &attr->attr),
     (struct ibv_context *, context), (struct ibv_srq_init_attr_ex *, attr))
SLOT(get_srq_num, STATUS, int, ibv_get_srq_num, NONE,
     (struct ibv_srq *, srq), (uint32_t *, srq_num))
SLOT(create_qp_ex, POINTER, struct ibv_qp *, ibv_create_qp_ex,
     explain_qp(failure, (struct ibv_qp_init_attr *)attr),
     (struct ibv_context *, context), (struct ibv_qp_init_attr_ex *, attr))
SLOT(open_qp, POINTER, struct ibv_qp *, ibv_open_qp, NONE,
     (struct ibv_context *, context), (struct ibv_qp_open_attr *, qp_open_attr))
SLOT(modify_qp_rate_limit, STATUS, int, ibv_modify_qp_rate_limit, NONE,
     (struct ibv_qp *, qp), (struct ibv_qp_rate_limit_attr *, attr))

SLOT(create_wq, POINTER, struct ibv_wq *, ibv_create_wq, NONE,
     (struct ibv_context *, context), (struct ibv_wq_init_attr *, wq_init_attr))
SLOT(modify_wq, STATUS, int, ibv_modify_wq, NONE,
     (struct ibv_wq *, wq), (struct ibv_wq_attr *, wq_attr))
SLOT(destroy_wq, STATUS, int, ibv_destroy_wq, explain_busy(failure, "WQ", "an indirection table"),
     (struct ibv_wq *, wq))
SLOT(create_rwq_ind_table, POINTER, struct ibv_rwq_ind_table *, ibv_create_rwq_ind_table, NONE,
     (struct ibv_context *, context), (struct ibv_rwq_ind_table_init_attr *, init_attr))
SLOT(destroy_rwq_ind_table, STATUS, int, ibv_destroy_rwq_ind_table,
     explain_busy(failure, "indirection table", "a QP"),
     (struct ibv_rwq_ind_table *, rwq_ind_table))

SLOT(ibv_create_flow, POINTER, struct ibv_flow *, ibv_create_flow, NONE,
     (struct ibv_qp *, qp), (struct ibv_flow_attr *, flow))
SLOT(ibv_destroy_flow, STATUS, int, ibv_destroy_flow, NONE, (struct ibv_flow *, flow_id))
SLOT(create_flow_action_esp, POINTER, struct ibv_flow_action *, ibv_create_flow_action_esp, NONE,
     (struct ibv_context *, context), (struct ibv_flow_action_esp_attr *, esp))
SLOT(modify_flow_action_esp, STATUS, int, ibv_modify_flow_action_esp, NONE,
     (struct ibv_flow_action *, action), (struct ibv_flow_action_esp_attr *, esp))
SLOT(destroy_flow_action, STATUS, int, ibv_destroy_flow_action,
     explain_busy(failure, "action", "a flow"), (struct ibv_flow_action *, action))
SLOT(create_counters, POINTER, struct ibv_counters *, ibv_create_counters, NONE,
     (struct ibv_context *, context), (struct ibv_counters_init_attr *, init_attr))
SLOT(attach_counters_point_flow, STATUS, int, ibv_attach_counters_point_flow, NONE,
     (struct ibv_counters *, counters), (struct ibv_counter_attach_attr *, attr),
     (struct ibv_flow *, flow))
SLOT(read_counters, STATUS, int, ibv_read_counters, NONE,
     (struct ibv_counters *, counters), (uint64_t *, counters_value), (uint32_t, ncounters),
     (uint32_t, flags))
SLOT(destroy_counters, STATUS, int, ibv_destroy_counters,
     explain_busy(failure, "set of counters", "a flow"), (struct ibv_counters *, counters))
