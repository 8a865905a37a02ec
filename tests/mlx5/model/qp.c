// SPDX-License-Identifier: BSD-2-Clause
/* The commands of queue pairs, with the checks of the kernel's core and of its mlx5 driver. */
#include "model.h"

#define NUMBER_MASK 0xffffff
#define STANDARD_ATTRIBUTES ((IBV_QP_DEST_QPN << 1) - 1)
/* The model never puts data in a completion, which these flags only permit. */
#define HARMLESS_FLAGS (MLX5_QP_FLAG_SCATTER_CQE | MLX5_QP_FLAG_ALLOW_SCATTER_CQE)

static bool power_of_two_or_zero(uint32_t count)
{
	return !(count & (count - 1));
}

static int check_driver_request(const struct command *command,
				const struct ib_uverbs_ex_create_qp *request,
				const struct mlx5_ib_create_qp *driver, bool has_rq)
{
	if (command->driver_in_length < offsetof(struct mlx5_ib_create_qp, ece_options) ||
	    !all_zero(command->driver_in, offsetof(struct mlx5_ib_create_qp, reserved),
		      command->driver_in_length) ||
	    driver->flags & ~(HARMLESS_FLAGS | MLX5_QP_FLAG_BFREG_INDEX))
		return -EINVAL;
	if (driver->flags & MLX5_QP_FLAG_BFREG_INDEX &&
	    !context_has_dynamic_bfreg(command->context, driver->bfreg_index))
		return -EINVAL;
	if (command->context->cqe_version ? driver->uidx >= NUMBER_MASK
					  : driver->uidx != NUMBER_MASK)
		return -EINVAL;
	if (request->max_recv_wr > MAX_QUEUE_ENTRIES || driver->sq_wqe_count > MAX_QUEUE_ENTRIES ||
	    !power_of_two_or_zero(driver->sq_wqe_count))
		return -EINVAL;
	if (!has_rq)
		return driver->rq_wqe_count ? -EINVAL : 0;
	/* The firmware's part. The send ring follows the receive ring, and must stay aligned. */
	if (!driver->rq_wqe_count || !power_of_two_or_zero(driver->rq_wqe_count) ||
	    driver->rq_wqe_count > MAX_QUEUE_ENTRIES || driver->rq_wqe_shift < 4 ||
	    driver->rq_wqe_shift > (uint32_t)__builtin_ctz(MAX_RECV_WQE_BYTES) ||
	    (driver->rq_wqe_count << driver->rq_wqe_shift) % MLX5_SEND_WQE_BB)
		return -EINVAL;
	return 0;
}

static void count_users(struct qp *qp, int change)
{
	qp->pd->users += change;
	qp->send_cq->object.users += change;
	qp->recv_cq->object.users += change;
	if (qp->srq)
		qp->srq->object.users += change;
}

static void reply_created(const struct command *command, const struct qp *qp,
			  const struct ib_uverbs_ex_create_qp *request)
{
	struct ib_uverbs_ex_create_qp_resp reply = {
		.base = { .qp_handle = qp->object.handle,
			  .qpn = qp->object.number,
			  .max_send_wr = request->max_send_wr,
			  .max_recv_wr = qp->recv.entries ? request->max_recv_wr : 0,
			  .max_send_sge = request->max_send_sge,
			  .max_recv_sge = qp->recv.entries ? request->max_recv_sge : 0,
			  .max_inline_data = request->max_inline_data },
		.response_length = sizeof(reply),
	};
	/* In the reply, registers are numbered as if all four of a UAR were in use. */
	struct mlx5_ib_create_qp_resp driver = {
		.bfreg_index =
			qp->bfreg / NON_FP_BFREGS_PER_UAR * 4 + qp->bfreg % NON_FP_BFREGS_PER_UAR,
	};

	if (qp->bfreg < 0)
		driver.bfreg_index = 1U << 31;
	command_reply(command, &reply, sizeof(reply));
	command_reply_driver(command, &driver, sizeof(driver));
}

static int create(struct command *command, const struct ib_uverbs_ex_create_qp *request)
{
	struct context *context = command->context;
	bool has_rq = !request->is_srq && request->max_recv_wr;
	struct mlx5_ib_create_qp driver;
	struct qp wanted = {
		.pd = object_find(context, KIND_PD, request->pd_handle),
		.send_cq = object_find(context, KIND_CQ, request->send_cq_handle),
		.recv_cq = object_find(context, KIND_CQ, request->recv_cq_handle),
		.srq = request->is_srq ? object_find(context, KIND_SRQ, request->srq_handle) : NULL,
		.type = request->qp_type,
	};
	uint64_t recv_bytes = 0;
	struct qp *qp;
	int status;

	command_read_driver(command, &driver, sizeof(driver));
	if (!wanted.pd || !wanted.send_cq || !wanted.recv_cq || (request->is_srq && !wanted.srq) ||
	    request->comp_mask || request->reserved)
		return -EINVAL;
	if (wanted.type != IBV_QPT_RC && wanted.type != IBV_QPT_UC && wanted.type != IBV_QPT_UD)
		return -EINVAL;
	if (request->create_flags)
		return -EOPNOTSUPP;
	status = check_driver_request(command, request, &driver, has_rq);
	if (status)
		return status;

	if (has_rq) {
		wanted.recv.entries = driver.rq_wqe_count;
		wanted.recv.stride = 1U << driver.rq_wqe_shift;
		recv_bytes = wanted.recv.entries * wanted.recv.stride;
	}
	status = pin_queue(command->context, driver.buf_addr,
			   recv_bytes + driver.sq_wqe_count * MLX5_SEND_WQE_BB, driver.db_addr);
	if (status)
		return status;
	qp = object_create(context, KIND_QP, sizeof(*qp));
	if (!qp)
		return -ENOMEM;

	wanted.object = qp->object;
	*qp = wanted;
	qp->object.user_handle = request->user_handle;
	qp->object.db_addr = driver.db_addr;
	qp->user_index = driver.uidx;
	qp->bfreg = driver.flags & MLX5_QP_FLAG_BFREG_INDEX ? -1 : context_alloc_bfreg(context);
	qp->recv.base = user_pointer(driver.buf_addr);
	qp->recv.dbrec = (uint32_t *)user_pointer(driver.db_addr) + MLX5_RCV_DBR;
	qp->send_ring = user_pointer(driver.buf_addr + recv_bytes);
	qp->sq_wqebbs = driver.sq_wqe_count;
	qp->send_dbrec = (uint32_t *)user_pointer(driver.db_addr) + MLX5_SND_DBR;
	/* The driver knows only the receive side of a user's QP. */
	qp->attr.max_recv_wr = qp->recv.entries;
	qp->attr.max_recv_sge = qp->recv.stride / 16;
	qp->attr.sq_sig_all = request->sq_sig_all;
	count_users(qp, 1);
	reply_created(command, qp, request);
	return 0;
}

int create_qp(struct command *command)
{
	struct ib_uverbs_ex_create_qp request = { 0 };

	/* Behind its reply pointer, the legacy request is the start of the extended one. */
	memcpy(&request, (const uint8_t *)command->in + 8, command->in_length - 8);
	request.reserved = 0;
	return create(command, &request);
}

int create_qp_ex(struct command *command)
{
	struct ib_uverbs_ex_create_qp request;

	command_read(command, &request, sizeof(request));
	if (!all_zero(command->in, sizeof(request), command->in_length))
		return -EOPNOTSUPP;
	return create(command, &request);
}

/* The attributes that mean anything to a type of QP. */
static uint32_t attributes_of(enum ibv_qp_type type)
{
	const uint32_t all = IBV_QP_CUR_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_SQ_PSN;
	const uint32_t connected = all | IBV_QP_ACCESS_FLAGS | IBV_QP_AV | IBV_QP_PATH_MTU |
				   IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_ALT_PATH |
				   IBV_QP_PATH_MIG_STATE;

	if (type == IBV_QPT_UD)
		return all | IBV_QP_QKEY;
	return type == IBV_QPT_UC ? connected : STANDARD_ATTRIBUTES & ~IBV_QP_QKEY;
}

#define FOR_INIT (IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY | IBV_QP_ACCESS_FLAGS)
#define WHILE_SENDING                                                             \
	(IBV_QP_CUR_STATE | IBV_QP_QKEY | IBV_QP_ACCESS_FLAGS | IBV_QP_ALT_PATH | \
	 IBV_QP_PATH_MIG_STATE | IBV_QP_MIN_RNR_TIMER)

/* Beside those to RESET and ERR. The driver has no command that leads to SQD. */
static const struct transition {
	enum ibv_qp_state from;
	enum ibv_qp_state to;
	uint32_t required;
	uint32_t optional;
} transitions[] = {
	{ IBV_QPS_RESET, IBV_QPS_INIT, FOR_INIT, 0 },
	{ IBV_QPS_INIT, IBV_QPS_INIT, 0, FOR_INIT },
	{ IBV_QPS_INIT, IBV_QPS_RTR,
	  IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
		  IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
	  IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_QKEY },
	{ IBV_QPS_RTR, IBV_QPS_RTS,
	  IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
		  IBV_QP_MAX_QP_RD_ATOMIC,
	  WHILE_SENDING },
	{ IBV_QPS_RTS, IBV_QPS_RTS, 0, WHILE_SENDING },
	{ IBV_QPS_SQE, IBV_QPS_RTS, 0, IBV_QP_CUR_STATE | IBV_QP_QKEY | IBV_QP_ACCESS_FLAGS },
};

static bool transition_allowed(const struct qp *qp, enum ibv_qp_state to, uint32_t mask)
{
	enum ibv_qp_state from = qp->attr.qp_state;
	uint32_t relevant = attributes_of(qp->type);

	mask &= ~IBV_QP_STATE;
	if (to == IBV_QPS_RESET || to == IBV_QPS_ERR)
		return !mask && !(from == IBV_QPS_RESET && to == IBV_QPS_ERR);

	for (size_t i = 0; i < ARRAY_SIZE(transitions); i++) {
		const struct transition *step = &transitions[i];

		if (step->from == from && step->to == to)
			return !(step->required & relevant & ~mask) &&
			       !(mask & ~((step->required | step->optional) & relevant));
	}
	return false;
}

static int check_values(const struct qp *qp, const struct ib_uverbs_modify_qp *request)
{
	const struct device *device = qp->object.context->device;
	const struct ib_uverbs_qp_dest *path = &request->dest;
	uint32_t mask = request->attr_mask;

	if ((mask & IBV_QP_PORT && request->port_num != 1) ||
	    (mask & IBV_QP_CUR_STATE && request->cur_qp_state != qp->attr.qp_state) ||
	    (mask & IBV_QP_PKEY_INDEX && request->pkey_index >= PKEY_TABLE_LENGTH) ||
	    (mask & IBV_QP_MAX_QP_RD_ATOMIC && request->max_rd_atomic > MAX_READS) ||
	    (mask & IBV_QP_MAX_DEST_RD_ATOMIC && request->max_dest_rd_atomic > MAX_READS) ||
	    (mask & IBV_QP_PATH_MTU &&
	     (request->path_mtu < IBV_MTU_256 || request->path_mtu > IBV_MTU_4096)) ||
	    (mask & IBV_QP_ALT_PATH && (device->ethernet || request->alt_port_num != 1)))
		return -EINVAL;
	if (mask & IBV_QP_QKEY && request->qkey >> 31)
		return -EPERM;
	if (mask & IBV_QP_AV)
		return check_path(device, path->port_num, path->is_global, path->sgid_index);
	return 0;
}

static void apply_values(struct ib_uverbs_query_qp_resp *attr,
			 const struct ib_uverbs_modify_qp *request)
{
#define TAKE(bit, field, bits)                 \
	if (request->attr_mask & IBV_QP_##bit) \
	attr->field = request->field & (bits)

	TAKE(ACCESS_FLAGS, qp_access_flags,
	     IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC);
	TAKE(PKEY_INDEX, pkey_index, 0xffff);
	TAKE(PORT, port_num, 0xff);
	TAKE(QKEY, qkey, UINT32_MAX);
	TAKE(PATH_MTU, path_mtu, 7);
	TAKE(TIMEOUT, timeout, 31);
	TAKE(RETRY_CNT, retry_cnt, 7);
	TAKE(RNR_RETRY, rnr_retry, 7);
	TAKE(RQ_PSN, rq_psn, NUMBER_MASK);
	TAKE(SQ_PSN, sq_psn, NUMBER_MASK);
	TAKE(MAX_QP_RD_ATOMIC, max_rd_atomic, 0xff);
	TAKE(MAX_DEST_RD_ATOMIC, max_dest_rd_atomic, 0xff);
	TAKE(MIN_RNR_TIMER, min_rnr_timer, 31);
	TAKE(PATH_MIG_STATE, path_mig_state, 3);
	TAKE(DEST_QPN, dest_qp_num, NUMBER_MASK);
#undef TAKE
	if (request->attr_mask & IBV_QP_AV)
		attr->dest = request->dest;
}

void qp_enter_error(struct qp *qp)
{
	if (qp->attr.qp_state == IBV_QPS_ERR)
		return;
	qp->attr.qp_state = IBV_QPS_ERR;
	if (qp->srq)
		object_raise(&qp->object, IBV_EVENT_QP_LAST_WQE_REACHED);
}

/* The card starts both rings over. Clearing the doorbell records is up to the provider. */
static void enter_reset(struct qp *qp)
{
	qp->attr = (struct ib_uverbs_query_qp_resp){ .max_recv_wr = qp->attr.max_recv_wr,
						     .max_recv_sge = qp->attr.max_recv_sge,
						     .sq_sig_all = qp->attr.sq_sig_all };
	qp->send_next = 0;
	qp->recv.consumed = 0;
	qp->established = false;
	qp->retries = 0;
	qp->rnr_retries = 0;
	qp->resume_at = 0;
}

int modify_qp(struct command *command)
{
	struct ib_uverbs_ex_modify_qp_resp reply = { .response_length = sizeof(reply) };
	struct ib_uverbs_modify_qp request;
	struct mlx5_ib_modify_qp driver;
	enum ibv_qp_state to;
	struct qp *qp;
	int status;

	command_read(command, &request, sizeof(request));
	command_read_driver(command, &driver, sizeof(driver));
	qp = object_find(command->context, KIND_QP, request.qp_handle);
	if (!qp || (command->driver_in_length && command->driver_in_length < sizeof(driver)))
		return -EINVAL;
	if (request.attr_mask & ~STANDARD_ATTRIBUTES || driver.comp_mask ||
	    driver.burst_info.reserved)
		return -EOPNOTSUPP;
	to = request.attr_mask & IBV_QP_STATE ? request.qp_state : qp->attr.qp_state;
	if (!transition_allowed(qp, to, request.attr_mask))
		return -EINVAL;
	status = check_values(qp, &request);
	if (status)
		return status;

	apply_values(&qp->attr, &request);
	if (to == IBV_QPS_RESET)
		enter_reset(qp);
	else if (to == IBV_QPS_ERR)
		qp_enter_error(qp);
	else
		qp->attr.qp_state = to;
	command_reply(command, &reply, sizeof(reply));
	return 0;
}

int query_qp(struct command *command)
{
	struct ib_uverbs_query_qp request;
	struct qp *qp;

	command_read(command, &request, sizeof(request));
	qp = object_find(command->context, KIND_QP, request.qp_handle);
	if (!qp)
		return -EINVAL;
	qp->attr.cur_qp_state = qp->attr.qp_state;
	command_reply(command, &qp->attr, sizeof(qp->attr));
	return 0;
}

int destroy_qp(struct command *command)
{
	struct ib_uverbs_destroy_qp_resp reply;
	struct ib_uverbs_destroy_qp request;
	struct qp *qp;

	command_read(command, &request, sizeof(request));
	qp = object_find(command->context, KIND_QP, request.qp_handle);
	if (!qp)
		return -EINVAL;
	if (qp->group_count && !command->context->unplugged)
		return -EBUSY;
	count_users(qp, -1);
	if (qp->bfreg >= 0)
		command->context->bfreg_users[qp->bfreg]--;
	reply.events_reported = object_destroy(&qp->object);
	command_reply(command, &reply, sizeof(reply));
	return 0;
}

int qp_find_group(const struct qp *qp, const uint8_t gid[16])
{
	for (unsigned int i = 0; i < qp->group_count; i++)
		if (!memcmp(qp->groups[i], gid, sizeof(qp->groups[i])))
			return i;
	return -1;
}

int attach_mcast(struct command *command)
{
	struct ib_uverbs_attach_mcast request;
	struct qp *qp;

	command_read(command, &request, sizeof(request));
	qp = object_find(command->context, KIND_QP, request.qp_handle);
	if (!qp || qp->type != IBV_QPT_UD || !gid_is_multicast(request.gid))
		return -EINVAL;
	if (!command->context->device->ethernet &&
	    (request.mlid < 0xc000 || request.mlid == 0xffff))
		return -EINVAL;
	if (qp_find_group(qp, request.gid) >= 0)
		return 0;
	if (qp->group_count == MAX_GROUPS_PER_QP)
		return -ENOMEM;
	memcpy(qp->groups[qp->group_count++], request.gid, sizeof(request.gid));
	return 0;
}

int detach_mcast(struct command *command)
{
	struct ib_uverbs_detach_mcast request;
	struct qp *qp;
	int group;

	command_read(command, &request, sizeof(request));
	qp = object_find(command->context, KIND_QP, request.qp_handle);
	group = qp ? qp_find_group(qp, request.gid) : -1;
	if (group < 0)
		return -EINVAL;
	memmove(qp->groups[group], qp->groups[--qp->group_count], sizeof(request.gid));
	return 0;
}
