// SPDX-License-Identifier: BSD-2-Clause
/* The receiving half of the card: places messages, serves one-sided work, and reports faults. */
#include <netinet/in.h>
#include <netinet/ip.h>

#include "transport.h"
#include "util/checksum.h"

#define MULTICAST_QPN 0xffffff
#define ROCE_UDP_PORT_MIN 0xc000

/* On Ethernet, a completion has the packet's kind where InfiniBand has the service level. */
enum {
	ROCE_V1,
	ROCE_V2_IPV6,
	ROCE_V2_IPV4
};

struct receive {
	struct mlx5_wqe_data_seg segments[MAX_RECV_WQE_BYTES / 16];
	unsigned int count;
	struct mlx5_cqe64 cqe;
};

/* Programs spin on a write's last byte, and memmove() may store its first bytes last. */
static void copy_last_byte_last(uint8_t *target, const uint8_t *source, size_t length)
{
	uint8_t last = source[length - 1];

	memmove(target, source, length - 1);
	/* Release: pairs with the program's load of that byte. */
	__atomic_store_n(&target[length - 1], last, __ATOMIC_RELEASE);
}

/* Copies all of @from to @to, starting @skip bytes into it. */
static void sg_copy(const struct sg_list *to, size_t skip, const struct sg_list *from)
{
	const struct iovec *target = to->iov;

	for (unsigned int i = 0; i < from->count; i++) {
		const uint8_t *source = from->iov[i].iov_base;

		for (size_t left = from->iov[i].iov_len, part; left; left -= part) {
			while (skip >= target->iov_len)
				skip -= target++->iov_len;
			part = min(left, target->iov_len - skip);
			copy_last_byte_last((uint8_t *)target->iov_base + skip, source, part);
			source += part;
			skip += part;
		}
	}
}

static struct sg_list sg_single(void *base, size_t length)
{
	return (struct sg_list){ .iov = { { base, length } }, .count = 1, .length = length };
}

static uint16_t waiting(const struct recv_ring *ring)
{
	return ring->entries ? dbrec_read(ring->dbrec) - ring->consumed : 0;
}

/* An SRQ is a list linked through its entries; a QP's own queue is a plain ring. */
static bool take_receive(struct qp *qp, struct receive *receive)
{
	struct srq *srq = qp->srq;
	struct recv_ring *ring = srq ? &srq->ring : &qp->recv;
	size_t link = srq ? sizeof(struct mlx5_wqe_srq_next_seg) : 0;
	uint16_t index = srq ? srq->head : ring->consumed;
	const uint8_t *entry;
	unsigned int room;

	if (!waiting(ring))
		return false;
	entry = ring->base + (index & (ring->entries - 1)) * ring->stride;
	room = (ring->stride - link) / 16;
	receive->cqe = (struct mlx5_cqe64){ .wqe_counter = htobe16(index) };
	receive->count = 0;
	memcpy(receive->segments, entry + link, room * 16);
	while (receive->count < room &&
	       be32toh(receive->segments[receive->count].lkey) != MLX5_INVALID_LKEY)
		receive->count++;
	trace_bytes(srq ? "srq-wqe" : "recv-wqe", qp->object.number, entry,
		    link + min(receive->count + 1, room) * 16);

	ring->consumed++;
	if (srq) {
		srq->head = be16toh(((const struct mlx5_wqe_srq_next_seg *)entry)->next_wqe_index);
		if (waiting(ring) < srq->limit) {
			srq->limit = 0;
			object_raise(&srq->object, IBV_EVENT_SRQ_LIMIT_REACHED);
		}
	}
	return true;
}

/* Finds the memory for the first @length bytes of a receive, or returns a syndrome. */
static uint8_t map_receive(const struct qp *qp, const struct receive *receive, uint64_t length,
			   struct sg_list *list)
{
	/* The keys in an SRQ's entries belong to its own protection domain. */
	const struct object *pd = qp->srq ? qp->srq->pd : qp->pd;

	*list = (struct sg_list){ 0 };
	for (unsigned int i = 0; i < receive->count && list->length < length; i++) {
		const struct mlx5_wqe_data_seg *segment = &receive->segments[i];
		uint64_t part = min(segment_length(segment), length - list->length);
		uint8_t *bytes = translate(pd, be32toh(segment->lkey), be64toh(segment->addr), part,
					   IBV_ACCESS_LOCAL_WRITE);

		if (!bytes)
			return MLX5_CQE_SYNDROME_LOCAL_PROT_ERR;
		sg_add(list, bytes, part);
	}
	return list->length < length ? MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR : 0;
}

static void complete_receive(struct qp *qp, struct receive *receive, const struct message *message,
			     uint32_t length, uint8_t syndrome)
{
	static const uint8_t kinds[] = {
		[MLX5_OPCODE_SEND] = MLX5_CQE_RESP_SEND,
		[MLX5_OPCODE_SEND_IMM] = MLX5_CQE_RESP_SEND_IMM,
		[MLX5_OPCODE_SEND_INVAL] = MLX5_CQE_RESP_SEND_INV,
		[MLX5_OPCODE_RDMA_WRITE_IMM] = MLX5_CQE_RESP_WR_IMM,
	};
	struct mlx5_cqe64 *cqe = &receive->cqe;

	cqe->op_own = kinds[message->opcode] << 4;
	if (message->opcode != MLX5_OPCODE_SEND)
		cqe->imm_inval_pkey = message->immediate;
	cqe->byte_cnt = htobe32(length);
	cqe->slid = htobe16(qp->object.context->device->lid);
	cqe->flags_rqpn |= htobe32(message->sender->object.number);
	complete(qp, qp->recv_cq, cqe, syndrome, message->solicited);
	if (syndrome)
		qp_enter_error(qp);
}

bool flush_receives(struct qp *qp)
{
	struct receive receive;
	bool any = false;

	while (qp->attr.qp_state == IBV_QPS_ERR && !qp->srq && take_receive(qp, &receive)) {
		receive.cqe.op_own = MLX5_CQE_RESP_SEND << 4;
		complete(qp, qp->recv_cq, &receive.cqe, MLX5_CQE_SYNDROME_WR_FLUSH_ERR, false);
		any = true;
	}
	return any;
}

/* A fault with no receive to report it on. An unreliable QP just drops the message. */
static int refuse(struct qp *qp, uint8_t syndrome)
{
	if (qp->type == IBV_QPT_RC) {
		object_raise(&qp->object, syndrome == MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR
						  ? IBV_EVENT_QP_ACCESS_ERR
						  : IBV_EVENT_QP_REQ_ERR);
		qp_enter_error(qp);
	}
	return syndrome;
}

static int accept_send(struct qp *qp, const struct message *message)
{
	struct receive receive;
	struct sg_list target;
	uint8_t syndrome;

	if (!take_receive(qp, &receive))
		return RESPONSE_RNR_NAK;
	syndrome = map_receive(qp, &receive, message->local.length, &target);
	if (message->opcode == MLX5_OPCODE_SEND_INVAL &&
	    be32toh(message->immediate) != MLX5_MODEL_WINDOW_KEY)
		syndrome = MLX5_CQE_SYNDROME_LOCAL_PROT_ERR;
	if (!syndrome)
		sg_copy(&target, 0, &message->local);
	complete_receive(qp, &receive, message, message->local.length, syndrome);

	if (syndrome == MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR)
		return MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR;
	return syndrome ? MLX5_CQE_SYNDROME_REMOTE_OP_ERR : RESPONSE_ACK;
}

static void run_atomic(uint64_t *target, const struct message *message)
{
	uint64_t before = message->compare;
	struct sg_list response = sg_single(&before, sizeof(before));

	if (message->opcode == MLX5_OPCODE_ATOMIC_FA)
		before = __atomic_fetch_add(target, message->swap_add, __ATOMIC_SEQ_CST);
	else
		__atomic_compare_exchange_n(target, &before, message->swap_add, false,
					    __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
	sg_copy(&message->local, 0, &response);
}

static int serve_one_sided(struct qp *qp, const struct message *message, uint32_t access)
{
	bool with_immediate = message->opcode == MLX5_OPCODE_RDMA_WRITE_IMM;
	uint64_t length = message->local.length;
	uint8_t *bytes = translate(qp->pd, message->rkey, message->remote_address, length, access);
	struct sg_list remote = sg_single(bytes, length);
	struct receive receive;

	if ((is_rd_atomic(message->opcode) && !qp->attr.max_dest_rd_atomic) ||
	    (access == IBV_ACCESS_REMOTE_ATOMIC && message->remote_address % 8))
		return refuse(qp, MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR);
	/* The key of an empty message is not looked at. */
	if (!(qp->attr.qp_access_flags & access) || (length && !bytes)) {
		if (with_immediate && qp->type == IBV_QPT_RC && take_receive(qp, &receive))
			complete_receive(qp, &receive, message, 0,
					 MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR);
		return refuse(qp, MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR);
	}
	if (with_immediate && !take_receive(qp, &receive))
		return RESPONSE_RNR_NAK;

	if (access == IBV_ACCESS_REMOTE_WRITE)
		sg_copy(&remote, 0, &message->local);
	else if (access == IBV_ACCESS_REMOTE_READ)
		sg_copy(&message->local, 0, &remote);
	else
		run_atomic((void *)bytes, message);
	if (with_immediate)
		complete_receive(qp, &receive, message, length, 0);
	return RESPONSE_ACK;
}

static int serve(struct qp *qp, const struct message *message)
{
	switch (message->opcode) {
	case MLX5_OPCODE_RDMA_WRITE:
	case MLX5_OPCODE_RDMA_WRITE_IMM:
		return serve_one_sided(qp, message, IBV_ACCESS_REMOTE_WRITE);
	case MLX5_OPCODE_RDMA_READ:
		return serve_one_sided(qp, message, IBV_ACCESS_REMOTE_READ);
	case MLX5_OPCODE_ATOMIC_CS:
	case MLX5_OPCODE_ATOMIC_FA:
		return serve_one_sided(qp, message, IBV_ACCESS_REMOTE_ATOMIC);
	default:
		return accept_send(qp, message);
	}
}

static bool can_receive(const struct qp *qp)
{
	return qp->attr.qp_state >= IBV_QPS_RTR && qp->attr.qp_state != IBV_QPS_ERR &&
	       !qp->object.context->unplugged;
}

int respond_connected(struct qp *qp, const struct message *message)
{
	const struct qp *sender = message->sender;
	uint32_t mtu = mtu_bytes(min(qp->attr.path_mtu, sender->attr.path_mtu));
	uint64_t length = message->local.length;
	int response;

	/* An unreliable QP takes up the sequence of whatever message starts next. */
	if (!can_receive(qp) || (qp->type == IBV_QPT_RC && qp->attr.rq_psn != sender->attr.sq_psn))
		return RESPONSE_NONE;
	if (qp->attr.qp_state == IBV_QPS_RTR && !qp->established)
		object_raise(&qp->object, IBV_EVENT_COMM_EST);
	qp->established = true;

	if (qp->attr.path_mtu != sender->attr.path_mtu && length > mtu)
		return refuse(qp, MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR);
	response = serve(qp, message);
	if (response == RESPONSE_ACK)
		qp->attr.rq_psn = (sender->attr.sq_psn + packets(length, mtu)) & PSN_MASK;
	return response;
}

/* A datagram's 40-byte header, and what its completion says about it. */
struct network_header {
	bool has_grh;
	uint8_t sl;
	struct ibv_grh grh;
};

/* It fills the second half of the space for a GRH. */
static void write_ipv4_header(struct network_header *network, const struct message *message,
			      const uint8_t source[16], uint16_t payload)
{
	struct iphdr header = { .version = 4,
				.ihl = 5,
				.tos = message->address.tclass,
				.tot_len = htobe16(sizeof(header) + payload),
				.frag_off = htobe16(IP_DF),
				.ttl = message->address.hop_limit,
				.protocol = IPPROTO_UDP };
	uint8_t *placed = (uint8_t *)&network->grh + GRH_BYTES - sizeof(header);

	memcpy(&header.saddr, source + 12, 4);
	memcpy(&header.daddr, message->address.rgid + 12, 4);
	memcpy(placed, &header, sizeof(header));
	header.check = internet_checksum(placed, sizeof(header));
	memcpy(placed, &header, sizeof(header));
	network->sl = ROCE_V2_IPV4;
}

/* False if the address vector leads anywhere but back to this port. */
static bool build_network_header(const struct message *message, bool multicast,
				 struct network_header *network)
{
	const struct device *device = message->sender->object.context->device;
	const struct mlx5_wqe_av *address = &message->address;
	uint32_t route = be32toh(address->grh_gid_fl);
	uint16_t lid_or_port = be16toh(address->rlid);
	/* Transport headers, padded data and checksum. */
	uint16_t payload = 12 + 8 + align_up(message->local.length, 4) + 4;
	struct gid_entry source;
	uint8_t mac[6];

	*network = (struct network_header){ .has_grh = device->ethernet || route >> 30,
					    .sl = address->stat_rate_sl & 0xf };
	if (!device->ethernet && (multicast ? lid_or_port < 0xc000 : lid_or_port != device->lid))
		return false;
	if (!network->has_grh)
		return !multicast;
	if (!device_gid(device, route >> 20 & 0xff, &source) ||
	    !(multicast || device_has_gid(device, address->rgid)))
		return false;

	if (device->ethernet) {
		device_resolve(device, address->rgid, mac);
		if (memcmp(mac, address->rmac, sizeof(mac)) != 0 ||
		    (source.roce_v2 && lid_or_port < ROCE_UDP_PORT_MIN))
			return false;
		network->sl = source.roce_v2 ? ROCE_V2_IPV6 : ROCE_V1;
		payload += source.roce_v2 ? 8 : 0;
	}
	if (source.roce_v2 && gid_is_ipv4(source.raw)) {
		write_ipv4_header(network, message, source.raw, payload);
		return true;
	}
	network->grh = (struct ibv_grh){
		.version_tclass_flow =
			htobe32(6U << 28 | address->tclass << 20 | (route & 0xfffff)),
		.paylen = htobe16(payload),
		.next_hdr = source.roce_v2 ? IPPROTO_UDP : 0x1b,
		.hop_limit = address->hop_limit,
	};
	memcpy(network->grh.sgid.raw, source.raw, sizeof(source.raw));
	memcpy(network->grh.dgid.raw, address->rgid, sizeof(address->rgid));
	return true;
}

static void accept_datagram(struct qp *qp, const struct message *message,
			    struct network_header *network)
{
	uint32_t qkey = be32toh(message->address.key.qkey.qkey);
	uint64_t length = GRH_BYTES + message->local.length;
	struct sg_list header = sg_single(&network->grh, GRH_BYTES);
	struct receive receive;
	struct sg_list target;
	uint8_t syndrome;

	/* The top bit asks for the sender's own Q_Key. */
	if (qkey >> 31)
		qkey = message->sender->attr.qkey;
	if (qp->type != IBV_QPT_UD || !can_receive(qp) || qkey != qp->attr.qkey ||
	    !take_receive(qp, &receive))
		return;

	syndrome = map_receive(qp, &receive, length, &target);
	if (!syndrome) {
		if (network->has_grh)
			sg_copy(&target, 0, &header);
		sg_copy(&target, GRH_BYTES, &message->local);
	}
	receive.cqe.flags_rqpn = htobe32(network->has_grh << 28 | network->sl << 24);
	complete_receive(qp, &receive, message, length, syndrome);
}

void deliver_datagram(const struct message *message)
{
	const struct device *device = message->sender->object.context->device;
	uint32_t number = be32toh(message->address.dqp_dct) & MULTICAST_QPN;
	struct network_header network;
	struct qp *qp;

	if (!build_network_header(message, number == MULTICAST_QPN, &network))
		return;
	if (number != MULTICAST_QPN) {
		qp = object_by_number(device, KIND_QP, number);
		if (qp)
			accept_datagram(qp, message, &network);
		return;
	}
	list_for_each(qp, &objects[KIND_QP], object.link)
		if (qp->object.context->device == device &&
		    qp_find_group(qp, message->address.rgid) >= 0)
			accept_datagram(qp, message, &network);
}
