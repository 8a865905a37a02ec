// SPDX-License-Identifier: BSD-2-Clause
/* The fields of a completion that a device need not fill, and the rule undefined-field. */
#include "providers/soft/check/checker.h"
#include "providers/soft/os/memcheck.h"

#define SPOILT_FLAGS (IBV_WC_GRH | IBV_WC_WITH_IMM | IBV_WC_WITH_INV)

/* valgrind then reports a program that acts on the value. */
#define SET_UNDEFINED(field, value) \
	((field) = (value), memcheck_undefine_if_addressable(&(field), sizeof(field)))
/* Too large to pass for a length. */
#define SPOIL(field) SET_UNDEFINED(field, ~(field) ^ (random & 0x3fffffff))

void fields_spoil(struct checked_cq *cq, struct ibv_wc *wc)
{
	bool failed = wc->status != IBV_WC_SUCCESS, receives = wc->opcode & IBV_WC_RECV;
	bool fetches = wc->opcode == IBV_WC_RDMA_READ || wc->opcode == IBV_WC_COMP_SWAP ||
		       wc->opcode == IBV_WC_FETCH_ADD;
	uint64_t random = choose(&cq->random);

	if (failed || !(receives || fetches))
		SPOIL(wc->byte_len);
	if (failed || !(wc->wc_flags & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV)))
		SPOIL(wc->imm_data);
	/* Only a datagram says where it came from. */
	if (failed || !(wc->wc_flags & IBV_WC_GRH || wc->slid)) {
		SPOIL(wc->src_qp);
		SPOIL(wc->pkey_index);
		SPOIL(wc->slid);
		SPOIL(wc->sl);
		SPOIL(wc->dlid_path_bits);
	}
	if (!failed)
		return;
	/* The other queue's, which is what a program that looks at it gets most wrong. */
	SET_UNDEFINED(wc->opcode, receives ? IBV_WC_SEND : IBV_WC_RECV);
	SET_UNDEFINED(wc->wc_flags, random >> 32 & SPOILT_FLAGS);
}

struct field {
	const char *reader; /* what follows "ibv_wc_read_" */
	uint64_t flag;	    /* that asks for it, or 0 */
	bool survives_failure;
};

static void check_field(struct ibv_cq_ex *ex, struct field field)
{
	const struct checked_cq *cq = to_checked_cq(ex);
	bool requested = (cq->wc_flags & field.flag) == field.flag;
	struct finding finding;

	if (requested && (field.survives_failure || ex->status == IBV_WC_SUCCESS))
		return;
	finding = (struct finding){
		.rule = RULE_UNDEFINED_FIELD,
		.qp_num = cq->cq.current.qp_num,
		.has_wr_id = true,
		.wr_id = ex->wr_id,
		.stacks = { { "read", backtrace_save() }, { "CQ created", cq->created } },
	};
	if (requested)
		finding_raise(&finding, "ibv_wc_read_%s() is called for a completion with %s",
			      field.reader, anyverbs_name(ANYVERBS_NAMES_WC_STATUS, ex->status));
	else
		finding_raise(&finding, "ibv_wc_read_%s() is called, but the CQ's wc_flags lack %s",
			      field.reader,
			      anyverbs_flag_names(ANYVERBS_NAMES_CQ_WC_FLAGS, field.flag).text);
}

#define WITH(name) IBV_WC_EX_WITH_##name
#define CURRENT(field) to_checked_cq(ex)->cq.current.field

/* X(type, reader, flag, whether it survives a failure, value) */
#define FIELDS(X)                                                                         \
	X(enum ibv_wc_opcode, opcode, 0, false, CURRENT(opcode))                          \
	X(unsigned int, wc_flags, 0, false, CURRENT(wc_flags))                            \
	X(uint32_t, byte_len, WITH(BYTE_LEN), false, CURRENT(byte_len))                   \
	X(__be32, imm_data, WITH(IMM), false, CURRENT(imm_data))                          \
	X(uint32_t, qp_num, WITH(QP_NUM), true, CURRENT(qp_num))                          \
	X(uint32_t, src_qp, WITH(SRC_QP), false, CURRENT(src_qp))                         \
	X(uint32_t, slid, WITH(SLID), false, CURRENT(slid))                               \
	X(uint8_t, sl, WITH(SL), false, CURRENT(sl))                                      \
	X(uint8_t, dlid_path_bits, WITH(DLID_PATH_BITS), false, CURRENT(dlid_path_bits))  \
	X(uint16_t, cvlan, WITH(CVLAN), false, 0)                                         \
	X(uint32_t, flow_tag, WITH(FLOW_TAG), false, 0)                                   \
	X(uint64_t, completion_ts, WITH(COMPLETION_TIMESTAMP), false,                     \
	  to_checked_cq(ex)->cq.current_timestamp)                                        \
	X(uint64_t, completion_wallclock_ns, WITH(COMPLETION_TIMESTAMP_WALLCLOCK), false, \
	  to_checked_cq(ex)->read_wallclock(ex))

#define DEFINE_READER(type, name, flag, survives_failure, value)                  \
	static type read_##name(struct ibv_cq_ex *ex)                             \
	{                                                                         \
		check_field(ex, (struct field){ #name, flag, survives_failure }); \
		return (type)(value);                                             \
	}
FIELDS(DEFINE_READER)

static void read_tm_info(struct ibv_cq_ex *ex, struct ibv_wc_tm_info *info)
{
	check_field(ex, (struct field){ "tm_info", WITH(TM_INFO), false });
	*info = (struct ibv_wc_tm_info){ 0 };
}

void fields_check_readers(struct checked_cq *cq)
{
	struct ibv_cq_ex *ex = &cq->cq.base.base.ex;

	cq->read_wallclock = ex->read_completion_wallclock_ns;
#define INSTALL_READER(type, name, ...) ex->read_##name = read_##name;
	FIELDS(INSTALL_READER)
	ex->read_tm_info = read_tm_info;
}
