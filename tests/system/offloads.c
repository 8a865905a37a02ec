// SPDX-License-Identifier: BSD-2-Clause
/*
 * The verbs that our own providers refuse reach the kernel through the vendor's mlx5 provider.
 *
 * The model has none of their commands. So this program answers those itself, in front of the
 * model, and keeps each request to look at.
 */
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <stdarg.h>
#include <sys/ioctl.h>

#include "loop.h"

#define HANDLE 0x1234
#define EXTENDED(name) (IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_##name)
#define COUNTERS(name) (UVERBS_OBJECT_COUNTERS << 16 | UVERBS_METHOD_COUNTERS_##name)

static struct loop loop;
static uint32_t last_command;
static union {
	char bytes[512];
	struct ib_uverbs_ex_create_wq create_wq;
	struct ib_uverbs_ex_modify_wq modify_wq;
	struct ib_uverbs_ex_create_rwq_ind_table create_table;
	struct ib_uverbs_create_flow create_flow;
	struct ib_uverbs_create_xsrq create_xsrq;
} request;

static ssize_t write_to_model(int fd, const void *bytes, size_t length)
{
	return ((__typeof__(write) *)dlsym(RTLD_NEXT, "write"))(fd, bytes, length);
}

/* Makes an ordinary SRQ of one for tag matching. Both commands have the same reply. */
static ssize_t create_tm_srq(int fd, const char *bytes, size_t length)
{
	const size_t skipped = sizeof(struct ib_uverbs_cmd_hdr) + sizeof(request.create_xsrq);
	struct {
		struct ib_uverbs_cmd_hdr header;
		char body[256];
	} plain;
	struct ib_uverbs_create_srq body;
	size_t size = sizeof(plain.header) + sizeof(body) + length - skipped;

	memcpy(&plain.header, bytes, sizeof(plain.header));
	memcpy(request.bytes, bytes + sizeof(plain.header), sizeof(request.create_xsrq));
	body = (struct ib_uverbs_create_srq){ .response = request.create_xsrq.response,
					      .user_handle = request.create_xsrq.user_handle,
					      .pd_handle = request.create_xsrq.pd_handle,
					      .max_wr = request.create_xsrq.max_wr,
					      .max_sge = request.create_xsrq.max_sge };
	memcpy(plain.body, &body, sizeof(body));
	memcpy(plain.body + sizeof(body), bytes + skipped, length - skipped);
	plain.header.command = IB_USER_VERBS_CMD_CREATE_SRQ;
	plain.header.in_words = size / 4;
	return write_to_model(fd, &plain, size) < 0 ? -1 : (ssize_t)length;
}

ssize_t write(int fd, const void *bytes, size_t length)
{
	const struct {
		struct ib_uverbs_cmd_hdr first;
		struct ib_uverbs_ex_cmd_hdr second;
		char body[];
	} __attribute__((packed)) *command = bytes;
	uint32_t *reply;

	if (!loop.context || fd != loop.context->cmd_fd)
		return write_to_model(fd, bytes, length);
	if (command->first.command == IB_USER_VERBS_CMD_CREATE_XSRQ)
		return create_tm_srq(fd, bytes, length);
	if (command->first.command < EXTENDED(CREATE_FLOW) ||
	    command->first.command > EXTENDED(DESTROY_RWQ_IND_TBL))
		return write_to_model(fd, bytes, length);

	last_command = command->first.command;
	memcpy(request.bytes, command->body, length - sizeof(*command));
	reply = (uint32_t *)(uintptr_t)command->second.response;
	if (!reply)
		return (ssize_t)length;
	memset(reply, 0, (command->first.out_words + command->second.provider_out_words) * 8);
	if (last_command == EXTENDED(CREATE_FLOW))
		((struct ib_uverbs_create_flow_resp *)reply)->flow_handle = HANDLE;
	else if (last_command == EXTENDED(CREATE_WQ))
		*(struct ib_uverbs_ex_create_wq_resp *)reply = (struct ib_uverbs_ex_create_wq_resp){
			0, command->first.out_words * 8, HANDLE, 16, 1, HANDLE
		};
	else
		reply[1] = command->first.out_words * 8; /* response_length */
	return (ssize_t)length;
}

int ioctl(int fd, unsigned long number, ...)
{
	struct ib_uverbs_ioctl_hdr *header;
	va_list arguments;

	va_start(arguments, number);
	header = va_arg(arguments, struct ib_uverbs_ioctl_hdr *);
	va_end(arguments);
	if (number != RDMA_VERBS_IOCTL || header->object_id != UVERBS_OBJECT_COUNTERS)
		return ((__typeof__(ioctl) *)dlsym(RTLD_NEXT, "ioctl"))(fd, number, header);
	last_command = header->object_id << 16 | header->method_id;
	for (struct ib_uverbs_attr *attr = header->attrs; attr < header->attrs + header->num_attrs;
	     attr++)
		if (last_command == COUNTERS(READ) &&
		    attr->attr_id == UVERBS_ATTR_READ_COUNTERS_BUFF)
			*(uint64_t *)(uintptr_t)attr->data = 77;
	return 0;
}

static void work_queues(void)
{
	struct ibv_wq_init_attr init = { .wq_context = &loop,
					 .wq_type = IBV_WQT_RQ,
					 .max_wr = 16,
					 .max_sge = 1,
					 .pd = loop.pd,
					 .cq = loop.cq };
	struct ibv_wq_attr ready = { .attr_mask = IBV_WQ_ATTR_STATE, .wq_state = IBV_WQS_RDY };
	struct ibv_sge sge = { (uintptr_t)loop.bytes, 8, loop.mr->lkey };
	struct ibv_recv_wr receive = { .sg_list = &sge, .num_sge = 1 }, *bad;
	struct ibv_wq *wq = MUST(ibv_create_wq(loop.context, &init));
	struct ibv_rwq_ind_table_init_attr table_attr = { .ind_tbl = &wq };
	struct ibv_async_event event = { .element.wq = wq, .event_type = IBV_EVENT_WQ_FATAL };
	struct ibv_rwq_ind_table *table;

	MUST(last_command == EXTENDED(CREATE_WQ) && request.create_wq.cq_handle == loop.cq->handle);
	MUST(wq->wq_num == HANDLE && wq->wq_context == &loop);
	MUST(!ibv_modify_wq(wq, &ready) && request.modify_wq.wq_state == IBV_WQS_RDY);
	MUST(!ibv_post_wq_recv(wq, &receive, &bad));
	table = MUST(ibv_create_rwq_ind_table(loop.context, &table_attr));
	MUST(last_command == EXTENDED(CREATE_RWQ_IND_TBL));
	MUST(!ibv_destroy_rwq_ind_table(table) && last_command == EXTENDED(DESTROY_RWQ_IND_TBL));

	ibv_ack_async_event(&event);
	MUST(wq->events_completed == 1);
	wq->events_completed = 0; /* as many as our answer to the destroy reports */
	MUST(!ibv_destroy_wq(wq) && last_command == EXTENDED(DESTROY_WQ));
}

static void flows_and_counters(void)
{
	struct ibv_qp *qp = setup_qp(loop.pd, IBV_QPT_UD, loop.cq, loop.cq, LOOP_CAP);
	struct ibv_counter_attach_attr point = { .counter_desc = IBV_COUNTER_PACKETS };
	struct ibv_counters_init_attr init = { 0 };
	struct ibv_counters *counters = MUST(ibv_create_counters(loop.context, &init));
	struct {
		struct ibv_flow_attr attr;
		struct ibv_flow_spec_counter_action count;
	} __attribute__((packed, aligned(8))) rule = {
		{ .size = sizeof(rule), .priority = 3, .num_of_specs = 1, .port = 1 },
		{ IBV_FLOW_SPEC_ACTION_COUNT, sizeof(rule.count), counters },
	};
	struct ibv_flow *flow;
	uint64_t packets = 0;

	MUST(last_command == COUNTERS(CREATE));
	MUST(!ibv_attach_counters_point_flow(counters, &point, NULL));
	flow = MUST(ibv_create_flow(qp, &rule.attr));
	MUST(flow->handle == HANDLE && request.create_flow.qp_handle == qp->handle);
	MUST(request.create_flow.flow_attr.priority == 3);
	MUST(!ibv_read_counters(counters, &packets, 1, 0) && packets == 77);
	MUST(!ibv_destroy_flow(flow) && last_command == EXTENDED(DESTROY_FLOW));
	MUST(!ibv_destroy_counters(counters) && last_command == COUNTERS(DESTROY));
	MUST(!ibv_destroy_qp(qp));
}

static void tag_matching(void)
{
	struct ibv_cq_init_attr_ex cq_attr = { .cqe = 16, .wc_flags = IBV_WC_EX_WITH_TM_INFO };
	struct ibv_cq *cq = ibv_cq_ex_to_cq(MUST(ibv_create_cq_ex(loop.context, &cq_attr)));
	struct ibv_srq_init_attr_ex init = {
		.attr = { 16, 1, 0 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_CQ |
			     IBV_SRQ_INIT_ATTR_TM,
		.srq_type = IBV_SRQT_TM,
		.pd = loop.pd,
		.cq = cq,
		.tm_cap = { .max_num_tags = 8, .max_ops = 4 },
	};
	struct ibv_sge sge = { (uintptr_t)loop.bytes, 8, loop.mr->lkey };
	struct ibv_ops_wr *bad, add = {
		.opcode = IBV_WR_TAG_ADD,
		.tm = { .handle = HANDLE, .add = { .sg_list = &sge, .num_sge = 1, .tag = 5 } },
	};
	struct ibv_srq *srq = MUST(ibv_create_srq_ex(loop.context, &init));

	MUST(request.create_xsrq.srq_type == IBV_SRQT_TM && request.create_xsrq.max_num_tags == 8);
	MUST(!ibv_post_srq_ops(srq, &add, &bad) && add.tm.handle < 8);
	MUST(!ibv_destroy_srq(srq) && !ibv_destroy_cq(cq));
}

int main(void)
{
	loop_prepare(&loop, setup_open("mlx5_0"));
	work_queues();
	flows_and_counters();
	tag_matching();
	loop_destroy(&loop);
	return ibv_close_device(loop.context);
}
