/* SPDX-License-Identifier: BSD-2-Clause */
/* Which attributes each move of a queue pair needs and allows, and what values they may have. */
#include "libibverbs/qp.h"

#define ANY_TYPE                                                                            \
	(IBV_QP_STATE | IBV_QP_CUR_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY | IBV_QP_PKEY_INDEX | \
	 IBV_QP_PORT | IBV_QP_SQ_PSN)
#define PATH (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)
#define MIGRATION (IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE)
#define CONNECTED (ANY_TYPE | PATH | MIGRATION | IBV_QP_ACCESS_FLAGS)
#define REQUESTER (IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC)
#define RESPONDER (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define RIGHTS (IBV_QP_QKEY | IBV_QP_ACCESS_FLAGS)
#define INITIAL (IBV_QP_PKEY_INDEX | IBV_QP_PORT | RIGHTS)
#define RUNNING (IBV_QP_CUR_STATE | RIGHTS | MIGRATION | IBV_QP_MIN_RNR_TIMER)
#define DRAINED (INITIAL | IBV_QP_AV | IBV_QP_TIMEOUT | MIGRATION | REQUESTER | RESPONDER)

/* A move's masks cover every type of QP; each type has only some of those attributes. */
static const struct move {
	enum ibv_qp_state from;
	enum ibv_qp_state to;
	int needed;
	int allowed;
} moves[] = {
	{ IBV_QPS_RESET, IBV_QPS_INIT, INITIAL, 0 },
	{ IBV_QPS_INIT, IBV_QPS_INIT, 0, INITIAL },
	{ IBV_QPS_INIT, IBV_QPS_RTR, PATH | RESPONDER,
	  IBV_QP_PKEY_INDEX | IBV_QP_ALT_PATH | RIGHTS },
	{ IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | REQUESTER, RUNNING },
	{ IBV_QPS_RTS, IBV_QPS_RTS, 0, RUNNING },
	{ IBV_QPS_RTS, IBV_QPS_SQD, 0, IBV_QP_EN_SQD_ASYNC_NOTIFY },
	{ IBV_QPS_SQD, IBV_QPS_SQD, 0, DRAINED },
	{ IBV_QPS_SQD, IBV_QPS_RTS, 0, RUNNING },
	{ IBV_QPS_SQE, IBV_QPS_RTS, 0, IBV_QP_CUR_STATE | RIGHTS },
};

#define FIELD(bit, member, limit)                                           \
	{                                                                   \
		bit, #member, offsetof(struct ibv_qp_attr, member),         \
			sizeof(((struct ibv_qp_attr *)NULL)->member), limit \
	}

/* The attributes that are numbers. A limit is what the field has room for on the wire, or 0. */
static const struct field {
	int bit;
	const char *name;
	size_t offset;
	size_t size;
	uint32_t limit;
} fields[] = {
	FIELD(IBV_QP_EN_SQD_ASYNC_NOTIFY, en_sqd_async_notify, 0),
	FIELD(IBV_QP_ACCESS_FLAGS, qp_access_flags, 0),
	FIELD(IBV_QP_PKEY_INDEX, pkey_index, 0),
	FIELD(IBV_QP_PORT, port_num, 0),
	FIELD(IBV_QP_QKEY, qkey, 0),
	FIELD(IBV_QP_PATH_MTU, path_mtu, 0),
	FIELD(IBV_QP_TIMEOUT, timeout, 31),
	FIELD(IBV_QP_RETRY_CNT, retry_cnt, 7),
	FIELD(IBV_QP_RNR_RETRY, rnr_retry, 7),
	FIELD(IBV_QP_RQ_PSN, rq_psn, 0),
	FIELD(IBV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic, 0),
	FIELD(IBV_QP_ALT_PATH, alt_pkey_index, 0),
	FIELD(IBV_QP_ALT_PATH, alt_port_num, 0),
	FIELD(IBV_QP_ALT_PATH, alt_timeout, 31),
	FIELD(IBV_QP_MIN_RNR_TIMER, min_rnr_timer, 31),
	FIELD(IBV_QP_SQ_PSN, sq_psn, 0),
	FIELD(IBV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic, 0),
	FIELD(IBV_QP_PATH_MIG_STATE, path_mig_state, IBV_MIG_ARMED),
	FIELD(IBV_QP_DEST_QPN, dest_qp_num, 0xffffff),
	FIELD(IBV_QP_RATE_LIMIT, rate_limit, 0),
};

static uint32_t field_value(const struct field *field, const struct ibv_qp_attr *attr)
{
	const void *place = (const char *)attr + field->offset;

	if (field->size == sizeof(uint8_t))
		return *(const uint8_t *)place;
	return field->size == sizeof(uint16_t) ? *(const uint16_t *)place
					       : *(const uint32_t *)place;
}

void qp_attr_merge(struct ibv_qp_attr *to, const struct ibv_qp_attr *from, int mask)
{
	for (const struct field *field = fields; field < fields + ARRAY_SIZE(fields); field++)
		if (mask & field->bit)
			memcpy((char *)to + field->offset, (const char *)from + field->offset,
			       field->size);
	if (mask & IBV_QP_AV)
		to->ah_attr = from->ah_attr;
	if (mask & IBV_QP_ALT_PATH)
		to->alt_ah_attr = from->alt_ah_attr;
}

void qp_attr_trace(const struct ibv_qp_attr *attr, int mask)
{
	if (mask & IBV_QP_STATE)
		TRACE("qp_state=%s", qp_state_name(attr->qp_state));
	TRACE("attr_mask=%s",
	      anyverbs_flag_names(ANYVERBS_NAMES_QP_ATTR_MASK, (unsigned int)mask).text);
	for (const struct field *field = fields; field < fields + ARRAY_SIZE(fields); field++) {
		if (!(mask & field->bit))
			continue;
		if (field->bit == IBV_QP_ACCESS_FLAGS)
			TRACE("qp_access_flags=%s",
			      anyverbs_flag_names(ANYVERBS_NAMES_ACCESS, attr->qp_access_flags)
				      .text);
		else if (field->bit == IBV_QP_PATH_MTU)
			TRACE("path_mtu=%s", anyverbs_name(ANYVERBS_NAMES_MTU, attr->path_mtu));
		else
			TRACE("%s=%u", field->name, field_value(field, attr));
	}
	if (mask & IBV_QP_AV)
		address_trace("ah_attr", &attr->ah_attr);
}

/* 0 for a type whose rules are the driver's own. */
static int attributes_of(enum ibv_qp_type type)
{
	switch (type) {
	case IBV_QPT_UD:
		return ANY_TYPE | IBV_QP_QKEY;
	case IBV_QPT_UC:
		return CONNECTED;
	case IBV_QPT_RC:
		return CONNECTED | IBV_QP_TIMEOUT | REQUESTER | RESPONDER;
	case IBV_QPT_XRC_SEND:
		return CONNECTED | IBV_QP_TIMEOUT | REQUESTER;
	case IBV_QPT_XRC_RECV:
		return CONNECTED | IBV_QP_TIMEOUT | RESPONDER;
	default:
		return 0;
	}
}

int qp_useful_mask(enum ibv_qp_type type, int mask)
{
	if (type == IBV_QPT_XRC_SEND)
		return mask & ~RESPONDER;
	return type == IBV_QPT_XRC_RECV ? mask & ~REQUESTER : mask;
}

static const struct move *find_move(enum ibv_qp_state from, enum ibv_qp_state to)
{
	static const struct move plain;

	if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET))
		return &plain;
	for (size_t i = 0; i < ARRAY_SIZE(moves); i++)
		if (moves[i].from == from && moves[i].to == to)
			return &moves[i];
	return NULL;
}

static int fail_move(enum ibv_qp_state from, enum ibv_qp_state to)
{
	struct anyverbs_text valid = { "" };

	for (enum ibv_qp_state state = IBV_QPS_RESET; state <= IBV_QPS_ERR; state++)
		if (find_move(from, state))
			text_append(&valid, "%s%s", valid.text[0] ? ", " : "",
				    qp_state_name(state));
	return fail(EINVAL, "a QP in %s cannot go to %s; qp_state may be %s", qp_state_name(from),
		    qp_state_name(to), valid.text);
}

int qp_check_transition(const struct ibv_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	const struct move *move = find_move(attr->cur_qp_state, attr->qp_state);
	int possible = attributes_of(qp->qp_type);
	struct anyverbs_text wrong = { "" };
	unsigned int missing, forbidden;

	/* iWARP has states of its own, which the kernel's connection manager moves it through. */
	if (!possible || qp->context->device->transport_type != IBV_TRANSPORT_IB)
		return 0;
	if (!move)
		return fail_move(attr->cur_qp_state, attr->qp_state);
	if (attr->cur_qp_state == IBV_QPS_SQD && !(possible & IBV_QP_TIMEOUT))
		possible &= ~IBV_QP_PORT;
	missing = move->needed & possible & ~mask;
	forbidden = mask & ~((move->needed | move->allowed | IBV_QP_STATE) & possible);
	if (missing)
		text_append(&wrong, " lacks %s",
			    anyverbs_flag_names(ANYVERBS_NAMES_QP_ATTR_MASK, missing).text);
	if (forbidden)
		text_append(&wrong, "%s must not have %s", missing ? " and" : "",
			    anyverbs_flag_names(ANYVERBS_NAMES_QP_ATTR_MASK, forbidden).text);
	if (!wrong.text[0])
		return 0;
	return fail(EINVAL, "to take an %s QP from %s to %s, attr_mask%s",
		    qp_type_name(qp->qp_type), qp_state_name(attr->cur_qp_state),
		    qp_state_name(attr->qp_state), wrong.text);
}

static int check_mtu(struct ibv_context *context, uint8_t port, enum ibv_mtu mtu)
{
	struct ibv_port_attr attr = { 0 };
	int error;

	if (mtu < IBV_MTU_256 || mtu > IBV_MTU_4096)
		return fail(
			EINVAL,
			"path_mtu is %d, but must be one of IBV_MTU_256 (1) to IBV_MTU_4096 (5)",
			mtu);
	error = OPERATE(context, query_port, context, port, &attr);
	if (!error && mtu > attr.max_mtu)
		return fail(EINVAL, "path_mtu is %s, but the max_mtu of port %u is %s%s",
			    anyverbs_name(ANYVERBS_NAMES_MTU, mtu), port,
			    anyverbs_name(ANYVERBS_NAMES_MTU, attr.max_mtu),
			    cite(context, "max_mtu", port).text);
	return error;
}

/* The attributes that depend on the QP's port. */
static int check_path(struct ibv_context *context, uint8_t port, const struct ibv_qp_attr *attr,
		      int mask)
{
	struct port_facts facts;
	int error;

	if (!(mask &
	      (IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_ALT_PATH)))
		return 0;
	/* The port of a QP that was opened may have been set through another handle. */
	if (mask & IBV_QP_PORT)
		port = attr->port_num;
	else if (!port)
		port = mask & IBV_QP_AV ? attr->ah_attr.port_num : 1;
	error = port_check(context, "port_num", port, &facts);
	if (error)
		return error;
	if (mask & IBV_QP_PKEY_INDEX && attr->pkey_index >= facts.pkey_count)
		return fail(EINVAL, "pkey_index is %u, outside the %u P_Key slots of port %u",
			    attr->pkey_index, facts.pkey_count, port);
	if (mask & IBV_QP_ALT_PATH && facts.link_layer == IBV_LINK_LAYER_ETHERNET)
		return fail(EINVAL, "attr_mask has IBV_QP_ALT_PATH, but an Ethernet port has no "
				    "alternate path");
	if (mask & IBV_QP_AV && attr->qp_state == IBV_QPS_RTR && attr->ah_attr.port_num != port)
		return fail(EINVAL, "ah_attr.port_num is %u, but the QP is on port %u",
			    attr->ah_attr.port_num, port);
	if (mask & IBV_QP_AV)
		error = address_check(context, "ah_attr.", &attr->ah_attr);
	if (!error && mask & IBV_QP_ALT_PATH)
		error = address_check(context, "alt_ah_attr.", &attr->alt_ah_attr);
	if (!error && mask & IBV_QP_PATH_MTU)
		error = check_mtu(context, port, attr->path_mtu);
	return error;
}

int qp_check_values(struct ibv_context *context, uint8_t port, const struct ibv_qp_attr *attr,
		    int mask)
{
	const struct ibv_device_attr *limits = limits_of(context);
	int error = check_path(context, port, attr, mask);

	if (!error && mask & IBV_QP_MAX_QP_RD_ATOMIC)
		error = limit_check(context, "max_qp_init_rd_atom", "max_rd_atomic",
				    attr->max_rd_atomic, limits->max_qp_init_rd_atom);
	if (!error && mask & IBV_QP_MAX_DEST_RD_ATOMIC)
		error = limit_check(context, "max_qp_rd_atom", "max_dest_rd_atomic",
				    attr->max_dest_rd_atomic, limits->max_qp_rd_atom);
	for (const struct field *field = fields; field < fields + ARRAY_SIZE(fields); field++)
		if (!error && mask & field->bit && field->limit)
			error = anyverbs_check_limit(field->name, field_value(field, attr),
						     field->limit);
	return error;
}
