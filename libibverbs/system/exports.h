/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Every exported verb that takes a device or an object, whose first argument decides who serves it.
 * Ours go to own_NAME(), and the system's to its library. Includers define both macros.
 *
 *	VERB(convention, result, name, explanation, (type, parameter)...)
 *	BARE_VERB(result, name, result when the system's library lacks it, (type, parameter)...)
 *
 * forward.h has the conventions, and what an explanation can use. A bare verb has no trace and no
 * reason, because it cannot fail or is a way of polling.
 */
/* clang-format off */

BARE_VERB(__be64, ibv_get_device_guid, 0, (struct ibv_device *, device))
BARE_VERB(int, ibv_get_device_index, -1, (struct ibv_device *, device))
VERB(POINTER, struct ibv_context *, ibv_open_device, NONE, (struct ibv_device *, device))
VERB(STATUS, int, ibv_close_device, NONE, (struct ibv_context *, context))
VERB(WAIT, int, ibv_get_async_event, explain_wait(failure),
     (struct ibv_context *, context), (struct ibv_async_event *, event))

VERB(STATUS, int, ibv_query_device, NONE,
     (struct ibv_context *, context), (struct ibv_device_attr *, device_attr))
VERB(STATUS, int, ibv_query_port, explain_port(failure, port_num),
     (struct ibv_context *, context), (uint8_t, port_num),
     (struct _compat_ibv_port_attr *, port_attr))
VERB(STATUS, int, ibv_query_port_speed, explain_port(failure, port_num),
     (struct ibv_context *, context), (uint32_t, port_num), (uint64_t *, port_speed))
VERB(STATUS, int, ibv_query_gid, explain_gid(failure, "index", port_num, index),
     (struct ibv_context *, context), (uint8_t, port_num), (int, index), (union ibv_gid *, gid))
VERB(STATUS, int, _ibv_query_gid_ex, explain_gid(failure, "gid_index", port_num, gid_index),
     (struct ibv_context *, context), (uint32_t, port_num), (uint32_t, gid_index),
     (struct ibv_gid_entry *, entry), (uint32_t, flags), (size_t, entry_size))
VERB(COUNT, ssize_t, _ibv_query_gid_table, explain_gid_table(failure, max_entries),
     (struct ibv_context *, context), (struct ibv_gid_entry *, entries), (size_t, max_entries),
     (uint32_t, flags), (size_t, entry_size))
VERB(STATUS, int, ibv_query_pkey, explain_pkey(failure, port_num, index),
     (struct ibv_context *, context), (uint8_t, port_num), (int, index), (__be16 *, pkey))
VERB(COUNT, int, ibv_get_pkey_index, explain_port(failure, port_num),
     (struct ibv_context *, context), (uint8_t, port_num), (__be16, pkey))

VERB(POINTER, struct ibv_pd *, ibv_alloc_pd, NONE, (struct ibv_context *, context))
VERB(POINTER, struct ibv_pd *, ibv_import_pd, NONE,
     (struct ibv_context *, context), (uint32_t, pd_handle))
VERB(STATUS, int, ibv_dealloc_pd,
     explain_busy(failure, "PD", "a QP, SRQ, MR, MW, AH or parent domain"), (struct ibv_pd *, pd))
VERB(NOTHING, void, ibv_unimport_pd, NONE, (struct ibv_pd *, pd))

VERB(POINTER, struct ibv_mr *, ibv_reg_mr,
     explain_mr(failure, addr, length, (uintptr_t)addr, access),
     (struct ibv_pd *, pd), (void *, addr), (size_t, length), (int, access))
VERB(POINTER, struct ibv_mr *, ibv_reg_mr_iova, explain_mr(failure, addr, length, iova, access),
     (struct ibv_pd *, pd), (void *, addr), (size_t, length), (uint64_t, iova), (int, access))
VERB(POINTER, struct ibv_mr *, ibv_reg_mr_iova2, explain_mr(failure, addr, length, iova, access),
     (struct ibv_pd *, pd), (void *, addr), (size_t, length), (uint64_t, iova),
     (unsigned int, access))
VERB(POINTER, struct ibv_mr *, ibv_reg_buf_mr,
     explain_buf_mr(failure, pd, buf, addr, length, access),
     (struct ibv_pd *, pd), (struct ibv_buf *, buf), (void *, addr), (size_t, length),
     (int, access))
VERB(POINTER, struct ibv_mr *, ibv_reg_dmabuf_mr, explain_access(failure, access),
     (struct ibv_pd *, pd), (uint64_t, offset), (size_t, length), (uint64_t, iova), (int, fd),
     (int, access))
VERB(POINTER, struct ibv_mr *, ibv_reg_mr_ex, explain_mr_ex(failure, mr_init_attr),
     (struct ibv_pd *, pd), (struct ibv_mr_init_attr *, mr_init_attr))
VERB(POINTER, struct ibv_mr *, ibv_import_mr, NONE, (struct ibv_pd *, pd), (uint32_t, mr_handle))
VERB(STATUS, int, ibv_rereg_mr, explain_rereg(failure, flags, addr, length, access),
     (struct ibv_mr *, mr), (int, flags), (struct ibv_pd *, pd), (void *, addr), (size_t, length),
     (int, access))
VERB(STATUS, int, ibv_dereg_mr, explain_busy(failure, "MR", "a bound MW"), (struct ibv_mr *, mr))
VERB(NOTHING, void, ibv_unimport_mr, NONE, (struct ibv_mr *, mr))

VERB(POINTER, struct ibv_dm *, ibv_import_dm, NONE,
     (struct ibv_context *, context), (uint32_t, dm_handle))
VERB(NOTHING, void, ibv_unimport_dm, NONE, (struct ibv_dm *, dm))
VERB(COUNT, int, ibv_dm_export_dmabuf_fd, NONE, (struct ibv_dm *, dm))
VERB(POINTER, void *, ibv_alloc_buf, NONE,
     (struct ibv_pd *, pd), (size_t, size), (struct ibv_buf **, buf))
VERB(NOTHING, void, ibv_free_buf, NONE, (struct ibv_buf *, buf))
VERB(COUNT, int, ibv_export_buf_dmabuf_fd, NONE, (struct ibv_buf *, buf))
VERB(POINTER, struct ibv_dmah *, ibv_alloc_dmah, NONE,
     (struct ibv_context *, context), (struct ibv_dmah_init_attr *, attr))
VERB(STATUS, int, ibv_dealloc_dmah, explain_busy(failure, "DMA handle", "an MR"),
     (struct ibv_dmah *, dmah))

VERB(POINTER, struct ibv_comp_channel *, ibv_create_comp_channel, NONE,
     (struct ibv_context *, context))
VERB(STATUS, int, ibv_destroy_comp_channel, explain_busy(failure, "completion channel", "a CQ"),
     (struct ibv_comp_channel *, channel))
VERB(POINTER, struct ibv_cq *, ibv_create_cq, explain_cq(failure, cqe, comp_vector),
     (struct ibv_context *, context), (int, cqe), (void *, cq_context),
     (struct ibv_comp_channel *, channel), (int, comp_vector))
VERB(STATUS, int, ibv_resize_cq, explain_resize_cq(failure, cq, cqe),
     (struct ibv_cq *, cq), (int, cqe))
VERB(STATUS, int, ibv_destroy_cq, explain_busy(failure, "CQ", "a QP, SRQ or WQ"),
     (struct ibv_cq *, cq))
VERB(WAIT, int, ibv_get_cq_event, explain_wait(failure),
     (struct ibv_comp_channel *, channel), (struct ibv_cq **, cq), (void **, cq_context))

VERB(POINTER, struct ibv_srq *, ibv_create_srq, explain_srq(failure, &srq_init_attr->attr),
     (struct ibv_pd *, pd), (struct ibv_srq_init_attr *, srq_init_attr))
VERB(STATUS, int, ibv_modify_srq, explain_modify_srq(failure, srq, srq_attr, srq_attr_mask),
     (struct ibv_srq *, srq), (struct ibv_srq_attr *, srq_attr), (int, srq_attr_mask))
VERB(STATUS, int, ibv_query_srq, NONE, (struct ibv_srq *, srq), (struct ibv_srq_attr *, srq_attr))
VERB(STATUS, int, ibv_destroy_srq, explain_busy(failure, "SRQ", "a QP"), (struct ibv_srq *, srq))

VERB(POINTER, struct ibv_qp *, ibv_create_qp, explain_qp(failure, qp_init_attr),
     (struct ibv_pd *, pd), (struct ibv_qp_init_attr *, qp_init_attr))
VERB(STATUS, int, ibv_modify_qp, explain_modify_qp(failure, qp, attr, attr_mask),
     (struct ibv_qp *, qp), (struct ibv_qp_attr *, attr), (int, attr_mask))
VERB(STATUS, int, ibv_query_qp, NONE,
     (struct ibv_qp *, qp), (struct ibv_qp_attr *, attr), (int, attr_mask),
     (struct ibv_qp_init_attr *, init_attr))
VERB(STATUS, int, ibv_destroy_qp, explain_busy(failure, "QP", "a multicast group or a flow"),
     (struct ibv_qp *, qp))
BARE_VERB(struct ibv_qp_ex *, ibv_qp_to_qp_ex, NULL, (struct ibv_qp *, qp))
BARE_VERB(int, ibv_query_qp_data_in_order, 0,
	  (struct ibv_qp *, qp), (enum ibv_wr_opcode, op), (uint32_t, flags))
VERB(STATUS, int, ibv_set_ece, NONE, (struct ibv_qp *, qp), (struct ibv_ece *, ece))
VERB(STATUS, int, ibv_query_ece, NONE, (struct ibv_qp *, qp), (struct ibv_ece *, ece))
VERB(STATUS, int, ibv_attach_mcast, explain_attach(failure, qp, gid),
     (struct ibv_qp *, qp), (const union ibv_gid *, gid), (uint16_t, lid))
VERB(STATUS, int, ibv_detach_mcast, explain_detach(failure, qp, gid, lid),
     (struct ibv_qp *, qp), (const union ibv_gid *, gid), (uint16_t, lid))

VERB(POINTER, struct ibv_ah *, ibv_create_ah, explain_ah(failure, attr),
     (struct ibv_pd *, pd), (struct ibv_ah_attr *, attr))
VERB(STATUS, int, ibv_destroy_ah, NONE, (struct ibv_ah *, ah))
VERB(STATUS, int, ibv_init_ah_from_wc, explain_port(failure, port_num),
     (struct ibv_context *, context), (uint8_t, port_num), (struct ibv_wc *, wc),
     (struct ibv_grh *, grh), (struct ibv_ah_attr *, ah_attr))
VERB(POINTER, struct ibv_ah *, ibv_create_ah_from_wc, explain_port(failure, port_num),
     (struct ibv_pd *, pd), (struct ibv_wc *, wc), (struct ibv_grh *, grh), (uint8_t, port_num))

VERB(STATUS, int, _ibv_query_comp_cntr_caps, NONE,
     (struct ibv_context *, context), (struct ibv_comp_cntr_caps *, caps), (size_t, caps_size))
VERB(POINTER, struct ibv_comp_cntr *, ibv_create_comp_cntr, NONE,
     (struct ibv_context *, context), (struct ibv_comp_cntr_init_attr *, cc_attr))
VERB(STATUS, int, ibv_destroy_comp_cntr, explain_busy(failure, "counter", "a QP"),
     (struct ibv_comp_cntr *, comp_cntr))
VERB(STATUS, int, ibv_qp_attach_comp_cntr, NONE,
     (struct ibv_qp *, qp), (struct ibv_comp_cntr *, comp_cntr),
     (struct ibv_qp_attach_comp_cntr_attr *, attr))
VERB(STATUS, int, ibv_set_comp_cntr, NONE, (struct ibv_comp_cntr *, comp_cntr), (uint64_t, value))
VERB(STATUS, int, ibv_set_err_comp_cntr, NONE,
     (struct ibv_comp_cntr *, comp_cntr), (uint64_t, value))
VERB(STATUS, int, ibv_inc_comp_cntr, NONE, (struct ibv_comp_cntr *, comp_cntr), (uint64_t, amount))
VERB(STATUS, int, ibv_inc_err_comp_cntr, NONE,
     (struct ibv_comp_cntr *, comp_cntr), (uint64_t, amount))
BARE_VERB(int, ibv_read_comp_cntr, EOPNOTSUPP,
	  (struct ibv_comp_cntr *, comp_cntr), (uint64_t *, value))
BARE_VERB(int, ibv_read_err_comp_cntr, EOPNOTSUPP,
	  (struct ibv_comp_cntr *, comp_cntr), (uint64_t *, value))

VERB(STATUS, int, ibv_resolve_eth_l2_from_gid, explain_ah(failure, attr),
     (struct ibv_context *, context), (struct ibv_ah_attr *, attr), (mac_address, eth_mac),
     (uint16_t *, vid))
