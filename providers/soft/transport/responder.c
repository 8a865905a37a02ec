// SPDX-License-Identifier: BSD-2-Clause
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "providers/soft/faults/faults.h"
#include "providers/soft/memory/sg_list.h"
#include "providers/soft/os/progress.h"
#include "providers/soft/os/memcheck.h"
#include "providers/soft/queues/send_queue.h"
#include "providers/soft/transport/qp.h"
#include "providers/soft/transport/responder.h"
#include "util/sge.h"

#define IMMEDIATE_OPCODES (OPCODE_BIT(SEND_WITH_IMM) | OPCODE_BIT(RDMA_WRITE_WITH_IMM))

struct request {
	struct responder *responder;
	struct lane *lane;
	const struct packet *packet;
	uint32_t source;
	void *payload;
	uint32_t pd;
	bool duplicate;
};

uint32_t opcode_right(unsigned int opcode)
{
	if (opcode_in(opcode, WRITE_OPCODES | OPCODE_BIT(ATOMIC_WRITE)))
		return IBV_ACCESS_REMOTE_WRITE;
	if (opcode_in(opcode, ATOMIC_OPCODES))
		return IBV_ACCESS_REMOTE_ATOMIC;
	return opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ : 0;
}

uint32_t responder_rights(const struct responder *responder)
{
	const struct qp_context *qpc = responder->qpc;

	return qpc->access &
	       (qpc->max_dest_rd_atomic ? KEY_REMOTE_RIGHTS : IBV_ACCESS_REMOTE_WRITE);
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

static void raise_qp_event(const struct request *request, enum ibv_event_type type)
{
	struct ibv_qp *handle = request->responder->handle;

	if (handle)
		hca_raise_event(request->lane->hca, (struct ibv_async_event){ .element.qp = handle,
									      .event_type = type });
}

static COLD PRINTF(3, 0) void explain(const struct request *request, enum ibv_wc_status status,
				      const char *format, va_list arguments)
{
	const struct responder *responder = request->responder;
	struct anyverbs_text cause;

	vsnprintf(cause.text, sizeof(cause.text), format, arguments);
	if (!responder->handle)
		anyverbs_log(ANYVERBS_LOG_WARN, "XRC QP %u refused a request from QP %u: %s",
			     responder->qpc->number, request->source, cause.text);
	else
		anyverbs_qp_error(responder->handle, status, "refused %s from QP %u: %s",
				  anyverbs_name(ANYVERBS_NAMES_WR_OPCODE, request->packet->opcode),
				  request->source, cause.text);
}

static void end_receive(struct responder *responder, enum ibv_wc_status status)
{
	responder_report(responder, responder->wqe->wr_id, status, 0);
	cq_commit(responder->cq, true);
	responder->has_wqe = responder->in_message = false;
}

/* For the requester's mistake. A reliable QP fails with an event; another drops the message. */
static COLD PRINTF(3, 4) uint32_t
	nak(const struct request *request, enum response_code code, const char *format, ...)
{
	struct responder *responder = request->responder;
	bool access = code == RESPONSE_NAK_REMOTE_ACCESS;
	va_list arguments;

	if (request->duplicate)
		return code;
	va_start(arguments, format);
	explain(request, access ? IBV_WC_REM_ACCESS_ERR : IBV_WC_REM_INV_REQ_ERR, format,
		arguments);
	va_end(arguments);
	responder->in_message = false;
	if (type_is_reliable(responder->type)) {
		if (access && responder->has_wqe &&
		    request->packet->opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
			end_receive(responder, IBV_WC_LOC_ACCESS_ERR);
		raise_qp_event(request, access ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);
		responder->ops->fail(responder);
	}
	return response_with(code, code == RESPONSE_NAK_WRONG_MTU ? responder->qpc->mtu : 0);
}

/* For a receive that cannot take the message, which then completes with @status. */
static COLD PRINTF(3, 4) uint32_t fail_receive(const struct request *request,
					       enum ibv_wc_status status, const char *format, ...)
{
	struct responder *responder = request->responder;
	va_list arguments;

	va_start(arguments, format);
	explain(request, status, format, arguments);
	va_end(arguments);
	end_receive(responder, status);
	/* Anyone can send a datagram that is too long, so that must not end the QP. */
	if (responder->type != IBV_QPT_UD || status != IBV_WC_LOC_LEN_ERR)
		responder->ops->fail(responder);
	return status == IBV_WC_LOC_PROT_ERR ? RESPONSE_NAK_REMOTE_OPERATION
					     : RESPONSE_NAK_INVALID_REQUEST;
}

void responder_abort_message(struct responder *responder)
{
	if (responder->has_wqe)
		end_receive(responder, IBV_WC_WR_FLUSH_ERR);
	responder->in_message = false;
}

/* Returns a response. A receive that an abandoned message took serves the next. */
static uint32_t take_receive(struct responder *responder)
{
	if (!responder->has_wqe && !recv_queue_take(responder->rq, responder->wqe))
		return response_with(RESPONSE_RNR_NAK, responder->qpc->min_rnr_timer);
	responder->has_wqe = true;
	return RESPONSE_ACK;
}

static void complete_receive(const struct request *request)
{
	struct responder *responder = request->responder;
	const struct packet *packet = request->packet;
	struct ibv_wc *wc = responder_report(responder, responder->wqe->wr_id, IBV_WC_SUCCESS,
					     responder->offset + packet->length);

	if (packet->opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
		wc->opcode = IBV_WC_RECV_RDMA_WITH_IMM;
	if (packet->opcode != IBV_WR_SEND) {
		wc->wc_flags = opcode_in(packet->opcode, IMMEDIATE_OPCODES) ? IBV_WC_WITH_IMM
									    : IBV_WC_WITH_INV;
		wc->imm_data = packet->immediate;
	}
	if (responder->type == IBV_QPT_UD && packet->flags & PACKET_LRH) {
		wc->wc_flags |= packet->deth.has_grh ? IBV_WC_GRH : 0;
		wc->slid = packet->deth.slid;
		wc->sl = packet->deth.sl;
	} else if (responder->type == IBV_QPT_UD) {
		wc->wc_flags |= IBV_WC_GRH;
		wc->sl = grh_kind(request->payload);
	}
	wc->src_qp = request->source;
	cq_commit(responder->cq, packet->flags & PACKET_SOLICITED);
	responder->has_wqe = false;
}

static uint64_t max_message(const struct hca *hca)
{
	uint64_t longest = 0;

	for (int i = 0; i < hca_limits(hca)->phys_port_cnt; i++)
		longest = max(longest, hca->profile->ports[i].max_msg_sz);
	return longest;
}

static uint32_t execute_send(const struct request *request)
{
	struct responder *responder = request->responder;
	const struct packet *packet = request->packet;
	const struct recv_wqe *wqe = responder->wqe;
	uint64_t end = (uint64_t)responder->offset + packet->length, room;
	uint32_t response = take_receive(responder), pd = responder->rq->pd;
	struct hca *hca = request->lane->hca;
	const struct ibv_sge *bad;
	struct iov_list iovs;
	const char *problem;

	if (response)
		return response;
	room = min(sge_total(wqe->sges, wqe->num_sge), max_message(hca));
	if (unlikely(end > room))
		return fail_receive(request, IBV_WC_LOC_LEN_ERR,
				    "it has %s%llu bytes%s, but the receive has room for %llu",
				    packet->flags & PACKET_LAST ? "" : "more than ",
				    (unsigned long long)end,
				    responder->type == IBV_QPT_UD ? " with its 40-byte header" : "",
				    (unsigned long long)room);
	bad = sg_list_resolve(&iovs, request->lane, pd, IBV_ACCESS_LOCAL_WRITE, wqe->sges,
			      responder->offset, packet->length);
	if (unlikely(bad))
		return fail_receive(request, IBV_WC_LOC_PROT_ERR, "sg_list[%td] of the receive: %s",
				    bad - wqe->sges,
				    key_explain(hca, "lkey", bad->lkey, pd,
						IBV_ACCESS_LOCAL_WRITE | KEY_LOCAL, bad->addr,
						bad->length)
					    .text);
	if (unlikely(!iov_list_scatter(request->lane, &iovs, request->payload)))
		return fail_receive(request, IBV_WC_LOC_PROT_ERR,
				    "the receive's memory is not mapped, or not writable");
	if (!(packet->flags & PACKET_LAST))
		return RESPONSE_ACK;
	if (unlikely(packet->opcode == IBV_WR_SEND_WITH_INV)) {
		problem = window_invalidate(hca, responder->pd, responder->qpc->number,
					    packet->immediate);
		if (problem)
			return nak(request, RESPONSE_NAK_REMOTE_ACCESS, "invalidate_rkey %#x: %s",
				   packet->immediate, problem);
	}
	complete_receive(request);
	return RESPONSE_ACK;
}

/* Finds where @length bytes at @address are. Returns a response. */
static uint32_t check_rkey(const struct request *request, uint32_t access, uint64_t address,
			   uint64_t length, void **host)
{
	uint32_t rkey = request->packet->reth.rkey, pd = request->pd;
	const struct key *key =
		key_find(request->lane->directory, rkey, pd, access, address, length);

	*host = NULL;
	if (unlikely(!key))
		return nak(
			request, RESPONSE_NAK_REMOTE_ACCESS, "%s",
			key_explain(request->lane->hca, "rkey", rkey, pd, access, address, length)
				.text);
	if (unlikely(key->qp_num && key->qp_num != request->responder->qpc->number))
		return nak(request, RESPONSE_NAK_REMOTE_ACCESS,
			   "rkey %#x is a window of type 2 that was bound on QP %u", rkey,
			   key->qp_num);
	*host = key_host(key, address);
	return RESPONSE_ACK;
}

static COLD uint32_t nak_unmapped(const struct request *request)
{
	return nak(request, RESPONSE_NAK_REMOTE_ACCESS,
		   "the memory at remote_addr %#llx is not mapped, or lacks the protection",
		   (unsigned long long)request->packet->reth.address);
}

/* A read or a write, of @length bytes in this packet. */
static uint32_t execute_rdma(const struct request *request, uint32_t length)
{
	const struct packet *packet = request->packet;
	bool immediate = packet->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
	bool read = packet->opcode == IBV_WR_RDMA_READ;
	uint32_t response = immediate ? take_receive(request->responder) : RESPONSE_ACK;
	uint32_t remaining = max(packet->reth.remaining, length);
	void *host = NULL;

	/* No key is checked for no bytes. */
	if (!response && remaining)
		response = check_rkey(request, opcode_right(packet->opcode), packet->reth.address,
				      remaining, &host);
	if (unlikely(response))
		return response;
	if (!copy_checked(&request->lane->copier, read ? request->payload : host,
			  read ? host : request->payload, length))
		return nak_unmapped(request);
	if (immediate && packet->flags & PACKET_LAST)
		complete_receive(request);
	return RESPONSE_ACK;
}

static uint32_t execute_atomic(const struct request *request)
{
	const struct packet *packet = request->packet;
	uint64_t address = packet->reth.address, original;
	uint32_t response;
	void *word;

	if (packet->length != 8 || address % 8)
		return nak(request, RESPONSE_NAK_INVALID_REQUEST,
			   "remote_addr %#llx must be a multiple of 8, and the length 8",
			   (unsigned long long)address);
	response = check_rkey(request, opcode_right(packet->opcode), address, 8, &word);
	if (response)
		return response;
	if ((uintptr_t)word % 8)
		return nak(request, RESPONSE_NAK_INVALID_REQUEST,
			   "remote_addr %#llx stands for %p, which is not a multiple of 8",
			   (unsigned long long)address, word);
	if (!word || !word_is_accessible(word, true))
		return nak_unmapped(request);
	memcheck_define(word, sizeof(original));
	original = atomic_apply(packet->opcode, word, packet->reth.operands[0],
				packet->reth.operands[1]);
	if (packet->opcode != IBV_WR_ATOMIC_WRITE)
		memcpy(request->payload, &original, sizeof(original));
	return RESPONSE_ACK;
}

/* Earlier writes are visible already. Persistence means that they reach the file behind them. */
static uint32_t execute_flush(const struct request *request)
{
	const struct packet *packet = request->packet;
	uint32_t type = packet->immediate & 0xff, level = packet->immediate >> 8, response;
	uint32_t access = (type & IBV_FLUSH_GLOBAL ? IBV_ACCESS_FLUSH_GLOBAL : 0) |
			  (type & IBV_FLUSH_PERSISTENT ? IBV_ACCESS_FLUSH_PERSISTENT : 0);
	const struct key *key = key_at(request->lane->hca, packet->reth.rkey);
	uint64_t address = level == IBV_FLUSH_MR ? key->iova : packet->reth.address;
	uint64_t length = level == IBV_FLUSH_MR ? key->length : packet->reth.remaining;
	uintptr_t slack;
	void *host;

	if (!access || type > (IBV_FLUSH_GLOBAL | IBV_FLUSH_PERSISTENT) || level > IBV_FLUSH_MR)
		return nak(request, RESPONSE_NAK_INVALID_REQUEST,
			   "type %u with level %u is unknown", type, level);
	response = check_rkey(request, access, address, length, &host);
	if (response || !(type & IBV_FLUSH_PERSISTENT))
		return response;
	slack = (uintptr_t)host % sysconf(_SC_PAGESIZE);
	if (syscall(SYS_msync, (uintptr_t)host - slack, length + slack, MS_SYNC))
		return nak(request, RESPONSE_NAK_REMOTE_ACCESS, "msync() of the range failed: %m");
	return RESPONSE_ACK;
}

static uint32_t execute_one_sided(const struct request *request, uint32_t length)
{
	const struct responder *responder = request->responder;
	unsigned int opcode = request->packet->opcode;
	uint32_t right = opcode_right(opcode), response;
	bool locked;

	if (unlikely(right & ~responder->qpc->access))
		return nak(request, RESPONSE_NAK_REMOTE_ACCESS, "qp_access_flags lacks %s",
			   anyverbs_flag_names(ANYVERBS_NAMES_ACCESS, right).text);
	if (unlikely(right & ~responder_rights(responder)))
		return nak(request, RESPONSE_NAK_INVALID_REQUEST, "max_dest_rd_atomic is 0");
	locked = rkey_lock(request->lane->hca, request->packet->reth.rkey);
	if (opcode_in(opcode, WRITE_OPCODES | OPCODE_BIT(RDMA_READ)))
		response = execute_rdma(request, length);
	else
		response =
			opcode == IBV_WR_FLUSH ? execute_flush(request) : execute_atomic(request);
	rkey_unlock(request->lane->hca, locked);
	return response;
}

uint32_t responder_read(struct responder *responder, struct lane *lane, uint32_t pd, uint32_t rkey,
			uint64_t address, uint32_t length, void *target, bool duplicate)
{
	const struct packet packet = { .opcode = IBV_WR_RDMA_READ,
				       .reth = { .address = address, .rkey = rkey } };
	const struct request request = { responder, lane, &packet,  responder->qpc->dest_qp_num,
					 target,    pd,	  duplicate };

	return execute_one_sided(&request, length);
}

static uint32_t execute_datagram(const struct request *request)
{
	struct responder *responder = request->responder;
	const struct packet *packet = request->packet;
	uint32_t response;

	if (packet->length < GRH_BYTES || (packet->flags & PACKET_ONLY) != PACKET_ONLY)
		return RESPONSE_NAK_INVALID_REQUEST;
	if (packet->deth.qkey != responder->qkey) {
		anyverbs_log(ANYVERBS_LOG_WARN,
			     "QP %u dropped a datagram from QP %u: its remote_qkey is %#x, not %#x",
			     responder->qpc->number, request->source, packet->deth.qkey,
			     responder->qkey);
		return RESPONSE_NAK_INVALID_REQUEST;
	}
	responder->offset = 0;
	response = execute_send(request);
	if (!response) {
		responder->messages++;
		responder->bytes += packet->length - GRH_BYTES;
	}
	return response;
}

/* Whether the packet may follow what came before. Returns a response. */
static uint32_t check_sequence(const struct request *request, unsigned int mtu)
{
	struct responder *responder = request->responder;
	const struct packet *packet = request->packet;
	bool first = packet->flags & PACKET_FIRST, reliable = type_is_reliable(responder->type);
	uint32_t expected = responder_psn(responder);

	/* Without acknowledgements, each message is a fresh start. */
	if (unlikely(packet->psn != expected) && (reliable || !first)) {
		responder->in_message &= reliable;
		return response_with(RESPONSE_WRONG_PSN, expected);
	}
	if (first ? responder->in_message && reliable : !responder->in_message)
		return reliable ? nak(request, RESPONSE_NAK_INVALID_REQUEST,
				      "its packets do not form whole messages")
				: RESPONSE_LOST;
	if (!first &&
	    opcode_in(packet->opcode, SEND_OPCODES) != opcode_in(responder->opcode, SEND_OPCODES))
		return nak(request, RESPONSE_NAK_INVALID_REQUEST, "its opcode changed half way");
	/* A message that fits one packet of either size hides the mistake, as on hardware. */
	if (unlikely(packet->mtu != mtu) && (packet->length > mtu_bytes(min(packet->mtu, mtu)) ||
					     (packet->flags & PACKET_ONLY) != PACKET_ONLY))
		return nak(request, RESPONSE_NAK_WRONG_MTU, "path_mtu is %s here, but %s there",
			   anyverbs_name(ANYVERBS_NAMES_MTU, mtu),
			   anyverbs_name(ANYVERBS_NAMES_MTU, packet->mtu));
	return RESPONSE_ACK;
}

static void establish(const struct request *request)
{
	struct responder *responder = request->responder;

	responder->qpc->established = true;
	if (responder->ops->established)
		responder->ops->established(responder);
	if (responder->qpc->state == IBV_QPS_RTR)
		raise_qp_event(request, IBV_EVENT_COMM_EST);
}

/* A first packet shares the test for a bad opcode, so that later ones pay nothing for it. */
static COLD uint32_t receive_unusual(const struct request *request)
{
	struct responder *responder = request->responder;
	const struct packet *packet = request->packet;
	uint64_t before = responder->bytes;
	uint32_t response;
	bool moved;

	if (!opcode_in(packet->opcode, responder->opcodes))
		return nak(request, RESPONSE_NAK_INVALID_REQUEST, "this type of QP cannot do that");
	responder->usual_opcodes = responder->opcodes;
	response = (request->lane->hca->checked_receive ?: responder_receive)(
		responder, packet, request->source, request->payload);
	/* The connection manager's messages are not the program's traffic. */
	if (responder->handle && (struct qp *)responder->handle == request->lane->hca->gsi_qp)
		return response;
	/* A link may fetch a read's bytes later. */
	moved = responder->bytes != before ||
		(!response && packet->opcode == IBV_WR_RDMA_READ && packet->reth.remaining);
	if (progress_mark(moved ? PROGRESS_MOVED : 0))
		responder->usual_opcodes = 0;
	return response;
}

/* The responder of an XRC target has no QP of its own, and so no port. */
static COLD bool is_port_blocked(const struct responder *responder, const struct hca *hca)
{
	if (responder->type == IBV_QPT_XRC_RECV)
		return faults_block_traffic(hca);
	return faults_block_port(hca, container_of(responder, struct qp, responder)->path.port_num);
}

uint32_t responder_receive(struct responder *responder, const struct packet *packet,
			   uint32_t source, void *payload)
{
	const struct request request = {
		responder, responder->cq->member.lane, packet, source, payload, responder->pd, false
	};
	unsigned int state = responder->qpc->state, mtu = responder->qpc->mtu;
	uint32_t response;

	if (unlikely(request.lane->hca->faults) && is_port_blocked(responder, request.lane->hca))
		return RESPONSE_PORT_DOWN;
	if (unlikely(state < IBV_QPS_RTR || state == IBV_QPS_ERR))
		return response_with(RESPONSE_WRONG_STATE, state);
	if (unlikely(!opcode_in(packet->opcode, responder->usual_opcodes)))
		return receive_unusual(&request);
	if (responder->type == IBV_QPT_UD)
		return execute_datagram(&request);
	response = check_sequence(&request, mtu);
	if (unlikely(response))
		return response;
	if (unlikely(!responder->qpc->established))
		establish(&request);
	responder_begin_packet(responder, packet);
	response = opcode_in(packet->opcode, SEND_OPCODES)
			   ? execute_send(&request)
			   : execute_one_sided(&request, packet->length);
	if (unlikely(response))
		return response;
	responder_end_packet(responder, packet);
	return RESPONSE_ACK;
}
