// SPDX-License-Identifier: BSD-2-Clause
/* What a QP does with a packet, whatever the link. Nothing in a packet is trusted. */
#include <linux/futex.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "providers/soft/complete.h"
#include "providers/soft/control/faults.h"
#include "util/sge.h"

#define IMMEDIATE_OPCODES (OPCODE_BIT(SEND_WITH_IMM) | OPCODE_BIT(RDMA_WRITE_WITH_IMM))

struct request {
	struct qp *qp;
	const struct packet *packet;
	uint32_t source;
	void *payload;
};

uint32_t remote_right(unsigned int opcode)
{
	if (opcode_in(opcode, WRITE_OPCODES | OPCODE_BIT(ATOMIC_WRITE)))
		return IBV_ACCESS_REMOTE_WRITE;
	if (opcode_in(opcode, ATOMIC_OPCODES))
		return IBV_ACCESS_REMOTE_ATOMIC;
	return opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ : 0;
}

uint64_t atomic_apply(unsigned int opcode, void *word, uint64_t first, uint64_t second)
{
	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		return atomic_fetch_add((_Atomic uint64_t *)word, first);
	if (opcode == IBV_WR_ATOMIC_WRITE)
		return atomic_exchange((_Atomic uint64_t *)word, first);
	atomic_compare_exchange_strong((_Atomic uint64_t *)word, &first, second);
	return first;
}

static COLD PRINTF(3, 0) void explain(const struct request *request, enum ibv_wc_status status,
				      const char *format, va_list arguments)
{
	struct anyverbs_text cause;

	vsnprintf(cause.text, sizeof(cause.text), format, arguments);
	if (!request->qp->handle)
		anyverbs_log(ANYVERBS_LOG_WARN, "XRC QP %u refused a request from QP %u: %s",
			     request->qp->number, request->source, cause.text);
	else
		anyverbs_qp_error(request->qp->handle, status, "refused %s from QP %u: %s",
				  anyverbs_name(ANYVERBS_NAMES_WR_OPCODE, request->packet->opcode),
				  request->source, cause.text);
}

/* For the requester's mistake. A reliable QP fails with an event; another drops the message. */
static COLD PRINTF(3, 4) uint32_t
	reject(const struct request *request, enum verdict verdict, const char *format, ...)
{
	bool access = verdict == VERDICT_ACCESS_ERROR;
	struct qp *qp = request->qp;
	va_list arguments;

	va_start(arguments, format);
	explain(request, access ? IBV_WC_REM_ACCESS_ERR : IBV_WC_REM_INV_REQ_ERR, format,
		arguments);
	va_end(arguments);
	qp->arrival.active = false;
	if (is_reliable(qp)) {
		qp_raise(qp, access ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);
		qp_fail(qp);
	}
	return answer_of(verdict, verdict == VERDICT_WRONG_MTU ? qp->mtu : 0);
}

/* For a receive that cannot take the message, which then completes with @status. */
static COLD PRINTF(3, 4) uint32_t fail_receive(const struct request *request,
					       enum ibv_wc_status status, const char *format, ...)
{
	struct qp *qp = request->qp;
	va_list arguments;

	va_start(arguments, format);
	explain(request, status, format, arguments);
	va_end(arguments);
	recv_report(qp, qp->arrival.wqe->wr_id, status, 0);
	cq_commit(qp->recv_cq, true);
	qp->arrival.has_wqe = false;
	qp->arrival.active = false;
	/* Anyone can send a datagram that is too long, so that must not end the QP. */
	if (qp->type != IBV_QPT_UD || status != IBV_WC_LOC_LEN_ERR)
		qp_fail(qp);
	return status == IBV_WC_LOC_PROT_ERR ? VERDICT_OPERATION_ERROR : VERDICT_INVALID_REQUEST;
}

/* A receive that an abandoned message took serves the next. */
static bool take_receive(struct qp *qp)
{
	struct recv_queue *rq = qp->rq;
	const struct recv_wqe *wqe;

	if (qp->arrival.has_wqe)
		return true;
	if (rq->head == rq->tail)
		return false;
	wqe = recv_wqe_at(rq, rq->head++);
	qp->arrival.wqe->wr_id = wqe->wr_id;
	qp->arrival.wqe->num_sge = wqe->num_sge;
	sge_copy(qp->arrival.wqe->sges, wqe->sges, wqe->num_sge);
	qp->arrival.has_wqe = true;
	if (unlikely(rq->limit))
		srq_check_limit(qp->node, rq);
	return true;
}

static void complete_receive(const struct request *request)
{
	const struct packet *packet = request->packet;
	struct qp *qp = request->qp;
	struct ibv_wc *wc = recv_report(qp, qp->arrival.wqe->wr_id, IBV_WC_SUCCESS,
					qp->arrival.offset + packet->length);

	if (packet->opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
		wc->opcode = IBV_WC_RECV_RDMA_WITH_IMM;
	if (packet->opcode != IBV_WR_SEND) {
		wc->wc_flags = opcode_in(packet->opcode, IMMEDIATE_OPCODES) ? IBV_WC_WITH_IMM
									    : IBV_WC_WITH_INV;
		wc->imm_data = packet->immediate;
	}
	if (qp->type == IBV_QPT_UD) {
		wc->wc_flags |= IBV_WC_GRH;
		/* As RoCE cards do, sl tells the header's kind: 2 for IPv4 and 1 for IPv6. */
		wc->sl = *(const uint8_t *)request->payload >> 4 == 6 ? 1 : 2;
	}
	wc->src_qp = request->source;
	cq_commit(qp->recv_cq, packet->flags & PACKET_SOLICITED);
	qp->arrival.has_wqe = false;
}

static uint32_t accept_send(const struct request *request)
{
	const struct packet *packet = request->packet;
	struct qp *qp = request->qp;
	const struct recv_wqe *wqe = qp->arrival.wqe;
	uint64_t end = (uint64_t)qp->arrival.offset + packet->length, room;
	const struct ibv_sge *bad;
	const char *problem;
	struct span span;

	if (!take_receive(qp))
		return answer_of(VERDICT_NOT_READY, qp->min_rnr_timer);
	room = min(sge_total(wqe->sges, wqe->num_sge), MAX_MESSAGE);
	if (unlikely(end > room))
		return fail_receive(request, IBV_WC_LOC_LEN_ERR,
				    "it has %s%llu bytes%s, but the receive has room for %llu",
				    packet->flags & PACKET_LAST ? "" : "more than ",
				    (unsigned long long)end,
				    qp->type == IBV_QPT_UD ? " with its 40-byte header" : "",
				    (unsigned long long)room);
	bad = span_resolve(&span, qp->node, qp->rq->pd, IBV_ACCESS_LOCAL_WRITE, wqe->sges,
			   qp->arrival.offset, packet->length);
	if (unlikely(bad))
		return fail_receive(request, IBV_WC_LOC_PROT_ERR, "sg_list[%td] of the receive: %s",
				    bad - wqe->sges,
				    key_explain(qp->node, "lkey", bad->lkey, qp->rq->pd,
						IBV_ACCESS_LOCAL_WRITE | KEY_LOCAL, bad->addr,
						bad->length)
					    .text);
	if (unlikely(!span_scatter(qp->node, &span, request->payload)))
		return fail_receive(request, IBV_WC_LOC_PROT_ERR,
				    "the receive's memory is not mapped, or not writable");
	if (!(packet->flags & PACKET_LAST))
		return VERDICT_DONE;
	if (unlikely(packet->opcode == IBV_WR_SEND_WITH_INV)) {
		problem = mw_invalidate(qp, packet->immediate);
		if (problem)
			return reject(request, VERDICT_ACCESS_ERROR, "invalidate_rkey %#x: %s",
				      packet->immediate, problem);
	}
	complete_receive(request);
	return VERDICT_DONE;
}

/* Finds @length bytes at the packet's address. Returns an answer. */
static uint32_t authorise(const struct request *request, uint32_t access, uint64_t address,
			  uint64_t length, const struct key **found)
{
	uint32_t rkey = request->packet->remote.rkey;
	struct qp *qp = request->qp;
	const struct key *key =
		key_find(qp->node->directory, rkey, qp->pd, access, address, length);

	*found = key;
	if (unlikely(!key))
		return reject(
			request, VERDICT_ACCESS_ERROR, "%s",
			key_explain(qp->node, "rkey", rkey, qp->pd, access, address, length).text);
	if (unlikely(key->qp_num && key->qp_num != qp->number))
		return reject(request, VERDICT_ACCESS_ERROR,
			      "rkey %#x is a window of type 2 that was bound on QP %u", rkey,
			      key->qp_num);
	return VERDICT_DONE;
}

static COLD uint32_t reject_unmapped(const struct request *request)
{
	return reject(request, VERDICT_ACCESS_ERROR,
		      "the memory at remote_addr %#llx is not mapped, or lacks the protection",
		      (unsigned long long)request->packet->remote.address);
}

static uint32_t accept_transfer(const struct request *request)
{
	const struct packet *packet = request->packet;
	bool read = packet->opcode == IBV_WR_RDMA_READ;
	uint32_t length = max(packet->remote.remaining, packet->length), answer;
	struct qp *qp = request->qp;
	const struct key *key;

	if (packet->opcode == IBV_WR_RDMA_WRITE_WITH_IMM && !take_receive(qp))
		return answer_of(VERDICT_NOT_READY, qp->min_rnr_timer);
	/* No key is checked for no bytes. */
	if (length) {
		void *host, *target, *source;

		answer = authorise(request, remote_right(packet->opcode), packet->remote.address,
				   length, &key);
		if (unlikely(answer))
			return answer;
		host = key_host(key, packet->remote.address);
		target = read ? request->payload : host;
		source = read ? host : request->payload;
		if (!copy_carefully(qp->node, target, source, packet->length))
			return reject_unmapped(request);
	}
	if (packet->opcode == IBV_WR_RDMA_WRITE_WITH_IMM && packet->flags & PACKET_LAST)
		complete_receive(request);
	return VERDICT_DONE;
}

/* Has the kernel add 0 to the word, atomically, which faults where we would. */
static bool is_writable(void *word)
{
	uint32_t nobody = 0;

	return syscall(SYS_futex, &nobody, FUTEX_WAKE_OP_PRIVATE, 0, 0, word,
		       FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_NE, 0)) >= 0 ||
	       errno != EFAULT;
}

static uint32_t accept_atomic(const struct request *request)
{
	const struct packet *packet = request->packet;
	uint64_t address = packet->remote.address, before;
	const struct key *key;
	uint32_t answer;
	void *word;

	if (packet->length != 8 || address % 8)
		return reject(request, VERDICT_INVALID_REQUEST,
			      "remote_addr %#llx must be a multiple of 8, and the length 8",
			      (unsigned long long)address);
	answer = authorise(request, remote_right(packet->opcode), address, 8, &key);
	if (answer)
		return answer;
	word = key_host(key, address);
	if ((uintptr_t)word % 8)
		return reject(request, VERDICT_INVALID_REQUEST,
			      "remote_addr %#llx stands for %p, which is not a multiple of 8",
			      (unsigned long long)address, word);
	if (!is_writable(word))
		return reject_unmapped(request);
	before = atomic_apply(packet->opcode, word, packet->remote.operands[0],
			      packet->remote.operands[1]);
	if (packet->opcode != IBV_WR_ATOMIC_WRITE)
		memcpy(request->payload, &before, sizeof(before));
	return VERDICT_DONE;
}

/* Earlier writes are visible already. Persistence means that they reach the file behind them. */
static uint32_t accept_flush(const struct request *request)
{
	const struct packet *packet = request->packet;
	uint32_t type = packet->immediate & 0xff, level = packet->immediate >> 8, answer;
	uint32_t access = (type & IBV_FLUSH_GLOBAL ? IBV_ACCESS_FLUSH_GLOBAL : 0) |
			  (type & IBV_FLUSH_PERSISTENT ? IBV_ACCESS_FLUSH_PERSISTENT : 0);
	const struct key *key = &request->qp->node->directory->keys[key_slot(packet->remote.rkey)];
	uint64_t address = level == IBV_FLUSH_MR ? key->iova : packet->remote.address;
	uint64_t length = level == IBV_FLUSH_MR ? key->length : packet->remote.remaining;
	uintptr_t start, slack;

	if (!access || type > (IBV_FLUSH_GLOBAL | IBV_FLUSH_PERSISTENT) || level > IBV_FLUSH_MR)
		return reject(request, VERDICT_INVALID_REQUEST, "type %u with level %u is unknown",
			      type, level);
	answer = authorise(request, access, address, length, &key);
	if (answer || !(type & IBV_FLUSH_PERSISTENT))
		return answer;
	start = (uintptr_t)key_host(key, address);
	slack = start % sysconf(_SC_PAGESIZE);
	if (syscall(SYS_msync, start - slack, length + slack, MS_SYNC))
		return reject(request, VERDICT_ACCESS_ERROR, "msync() of the range failed: %m");
	return VERDICT_DONE;
}

static uint32_t accept_one_sided(const struct request *request)
{
	unsigned int opcode = request->packet->opcode;
	uint32_t right = remote_right(opcode);
	struct qp *qp = request->qp;

	if (unlikely((qp->access & right) != right))
		return reject(request, VERDICT_ACCESS_ERROR, "qp_access_flags lacks %s",
			      anyverbs_flag_names(ANYVERBS_NAMES_ACCESS, right).text);
	if (unlikely(!qp->max_dest_reads && opcode_in(opcode, FETCH_OPCODES)))
		return reject(request, VERDICT_INVALID_REQUEST, "max_dest_rd_atomic is 0");
	if (opcode_in(opcode, WRITE_OPCODES | OPCODE_BIT(RDMA_READ)))
		return accept_transfer(request);
	return opcode == IBV_WR_FLUSH ? accept_flush(request) : accept_atomic(request);
}

static uint32_t accept_datagram(const struct request *request)
{
	const struct packet *packet = request->packet;
	struct qp *qp = request->qp;
	uint32_t answer;

	if (packet->length < GRH_BYTES || (packet->flags & PACKET_WHOLE) != PACKET_WHOLE)
		return VERDICT_INVALID_REQUEST;
	if (packet->datagram.qkey != qp->qkey) {
		anyverbs_log(ANYVERBS_LOG_WARN,
			     "QP %u dropped a datagram from QP %u: its remote_qkey is %#x, not %#x",
			     qp->number, request->source, packet->datagram.qkey, qp->qkey);
		return VERDICT_INVALID_REQUEST;
	}
	qp->arrival.offset = 0;
	answer = accept_send(request);
	if (!answer) {
		qp->counters.received_messages++;
		qp->counters.received_bytes += packet->length - GRH_BYTES;
	}
	return answer;
}

/* Whether the packet may follow what came before. Returns an answer. */
static uint32_t check_sequence(const struct request *request)
{
	const struct packet *packet = request->packet;
	struct qp *qp = request->qp;
	uint32_t expected = atomic_load_explicit(&qp->gate->psn, memory_order_relaxed);
	bool first = packet->flags & PACKET_FIRST;

	/* Without acknowledgements, each message is a fresh start. */
	if (unlikely(packet->psn != expected) && (is_reliable(qp) || !first)) {
		qp->arrival.active &= is_reliable(qp);
		return answer_of(VERDICT_WRONG_PSN, expected);
	}
	if (first ? qp->arrival.active && is_reliable(qp) : !qp->arrival.active)
		return is_reliable(qp) ? reject(request, VERDICT_INVALID_REQUEST,
						"its packets do not form whole messages")
				       : VERDICT_LOST;
	if (!first &&
	    opcode_in(packet->opcode, SEND_OPCODES) != opcode_in(qp->arrival.opcode, SEND_OPCODES))
		return reject(request, VERDICT_INVALID_REQUEST, "its opcode changed half way");
	/* A message that fits one packet of either size hides the mistake, as on hardware. */
	if (unlikely(packet->mtu != qp->mtu) &&
	    (packet->length > mtu_bytes(min(packet->mtu, qp->mtu)) ||
	     (packet->flags & PACKET_WHOLE) != PACKET_WHOLE))
		return reject(request, VERDICT_WRONG_MTU, "path_mtu is %s here, but %s there",
			      anyverbs_name(ANYVERBS_NAMES_MTU, qp->mtu),
			      anyverbs_name(ANYVERBS_NAMES_MTU, packet->mtu));
	return VERDICT_DONE;
}

static void establish(struct qp *qp)
{
	qp->established = true;
	qp_update_gate(qp);
	if (qp->state == IBV_QPS_RTR)
		qp_raise(qp, IBV_EVENT_COMM_EST);
}

uint32_t respond(struct qp *qp, const struct packet *packet, uint32_t source, void *payload)
{
	const struct request request = { qp, packet, source, payload };
	uint32_t answer;

	if (faults_cut_port(qp->node))
		return VERDICT_PORT_DOWN;
	if (unlikely(qp->state < IBV_QPS_RTR || qp->state == IBV_QPS_ERR))
		return answer_of(VERDICT_WRONG_STATE, qp->state);
	if (unlikely(!opcode_in(packet->opcode, qp->opcodes & ~LOCAL_OPCODES)))
		return reject(&request, VERDICT_INVALID_REQUEST, "this type of QP cannot do that");
	if (qp->type == IBV_QPT_UD)
		return accept_datagram(&request);
	answer = check_sequence(&request);
	if (unlikely(answer))
		return answer;
	if (unlikely(!qp->established))
		establish(qp);
	if (packet->flags & PACKET_FIRST) {
		qp->arrival.offset = 0;
		qp->arrival.active = false;
		qp->arrival.opcode = packet->opcode;
	}
	answer = opcode_in(packet->opcode, SEND_OPCODES) ? accept_send(&request)
							 : accept_one_sided(&request);
	if (unlikely(answer))
		return answer;
	qp->arrival.offset += packet->length;
	qp->arrival.active = !(packet->flags & PACKET_LAST);
	qp->counters.received_messages += !qp->arrival.active;
	qp->counters.received_bytes += packet->length;
	atomic_store_explicit(&qp->gate->psn, psn_after(packet->psn, packet->length, qp->mtu),
			      memory_order_relaxed);
	return VERDICT_DONE;
}
