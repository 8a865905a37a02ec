// SPDX-License-Identifier: BSD-2-Clause
/* ANYVERBS_CAPTURE: a pcap file, to which any number of processes append whole records. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "providers/soft/wire/wire.h"

#define PCAP_NANOSECONDS 0xa1b23c4d
#define LINKTYPE_RAW 101
#define LOCAL_SOURCE_PORT 49152

struct capture {
	struct extension extension;
	int fd;
};

struct file_header {
	uint32_t magic;
	uint16_t major, minor;
	uint32_t unused[2];
	uint32_t longest;
	uint32_t link_type;
};

static void capture_close(struct node *node, struct extension *extension)
{
	close(node->capture->fd);
	free(node->capture);
	node->capture = NULL;
}

/* Gives an empty file its header. Returns 0 or a negative errno. */
static int begin_file(int fd, const char *name)
{
	const struct file_header ours = { PCAP_NANOSECONDS, 2, 4, { 0 }, 65535, LINKTYPE_RAW };
	struct file_header theirs;
	ssize_t size;
	int error = 0;

	flock(fd, LOCK_EX);
	size = pread(fd, &theirs, sizeof(theirs), 0);
	if (size < 0 || (!size && write(fd, &ours, sizeof(ours)) != sizeof(ours)))
		error = anyverbs_fail(errno, "ANYVERBS_CAPTURE: cannot write %s: %m", name);
	else if (size && (size != sizeof(ours) || memcmp(&ours, &theirs, sizeof(ours)) != 0))
		error = anyverbs_fail(EEXIST, "ANYVERBS_CAPTURE: %s holds something else", name);
	flock(fd, LOCK_UN);
	return error;
}

int capture_open(struct node *node)
{
	const char *name = secure_getenv("ANYVERBS_CAPTURE");
	int fd;

	if (!name || !*name)
		return 0;
	fd = open(name, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
	if (fd < 0)
		return anyverbs_fail(errno, "ANYVERBS_CAPTURE: cannot open %s: %m", name);
	node->capture = malloc(sizeof(*node->capture));
	if (!node->capture) {
		close(fd);
		return anyverbs_fail(ENOMEM, "no memory for the capture");
	}
	*node->capture = (struct capture){ .extension.close = capture_close, .fd = fd };
	list_append(&node->extensions, &node->capture->extension.member);
	/* Work that a peer does straight in our memory would not be seen. */
	node->allow_direct = false;
	return begin_file(fd, name);
}

/* A socket does not show UDP's checksum, and IPv6 does not allow none. All sizes are even. */
static void add_ipv6_checksum(uint8_t *front, const uint8_t *bytes, size_t size)
{
	uint32_t sum = IPPROTO_UDP + 8 + size;

	for (size_t i = 8; i < MOST_ENVELOPE; i += 2)
		sum += front[i] << 8 | front[i + 1];
	for (size_t i = 0; i < size; i += 2)
		sum += bytes[i] << 8 | bytes[i + 1];
	sum = ~(sum % 0xffff);
	front[MOST_ENVELOPE - 2] = sum >> 8;
	front[MOST_ENVELOPE - 1] = sum;
}

void capture_packet(struct node *node, const struct envelope *envelope, uint16_t id,
		    const uint8_t *bytes, size_t size)
{
	uint8_t front[MOST_ENVELOPE];
	uint32_t record[4];
	struct iovec parts[] = { { record, sizeof(record) },
				 { front, envelope_write(envelope, id, size, front) },
				 { (void *)bytes, size } };
	struct timespec now;
	int saved = errno;

	if (parts[1].iov_len == MOST_ENVELOPE)
		add_ipv6_checksum(front, bytes, size);
	clock_gettime(CLOCK_REALTIME, &now);
	record[0] = now.tv_sec;
	record[1] = now.tv_nsec;
	record[2] = record[3] = parts[1].iov_len + size;
	/* The raw call is no cancellation point. */
	syscall(SYS_writev, node->capture->fd, parts, ARRAY_SIZE(parts));
	errno = saved;
}

/* Cuts @length bytes into packets like @model, whose flags are those of the whole piece. */
static void write_packets(struct qp *qp, const struct envelope *envelope, struct frame model,
			  const uint8_t *payload, uint32_t length)
{
	uint8_t bytes[MOST_PAYLOAD + MOST_OVERHEAD];
	uint32_t at = 0;

	do {
		struct frame frame = model;
		size_t size;

		frame.length = min(length - at, mtu_bytes(qp->mtu));
		if (at)
			frame.flags &= ~PACKET_FIRST;
		if (at + frame.length < length)
			frame.flags &= PACKET_FIRST;
		frame.wants_ack &= !!(frame.flags & PACKET_LAST);
		size = frame_size(&frame);
		memcpy(frame_write(&frame, bytes), payload + at, frame.length);
		icrc_seal(envelope, 0, bytes, size);
		capture_packet(qp->node, envelope, 0, bytes, size);
		model.psn = psn_add(model.psn, 1);
		at += frame.length;
	} while (at < length);
}

static void write_answer(struct qp *qp, const struct envelope *envelope,
			 const struct packet *packet, const void *payload, uint32_t answer)
{
	struct frame frame = { .transport = IBV_QPT_RC,
			       .opcode = FRAME_ACK,
			       .flags = PACKET_WHOLE,
			       .syndrome = syndrome_of(answer),
			       .qp_num = qp->dest_qp_num,
			       .psn = packet->psn,
			       .msn = qp->counters.received_messages };

	if (!answer && opcode_in(packet->opcode, ATOMIC_OPCODES)) {
		frame.opcode = FRAME_ATOMIC_ACK;
		memcpy(frame.operands, payload, 8);
	} else if (!answer && !opcode_in(packet->opcode, SEND_OPCODES | WRITE_OPCODES)) {
		frame.opcode = FRAME_READ_RESPONSE;
	} else if (!answer) {
		frame.psn = psn_add(psn_after(packet->psn, packet->length, qp->mtu), -1);
	}
	write_packets(qp, envelope, frame, payload,
		      !answer && packet->opcode == IBV_WR_RDMA_READ ? packet->length : 0);
}

void capture_local(struct qp *qp, const struct packet *packet, uint32_t source, const void *payload,
		   uint32_t answer)
{
	const union ibv_gid *own = &qp->node->port.gids[qp->path.sgid_index].value;
	struct envelope forth = { .source = qp->type == IBV_QPT_UD ? *own : qp->path.gid,
				  .destination = *own,
				  .source_port = LOCAL_SOURCE_PORT,
				  .hop_limit = 64 };
	struct envelope back = forth;
	bool carries = opcode_in(packet->opcode, SEND_OPCODES | WRITE_OPCODES);
	bool atomic = opcode_in(packet->opcode, ATOMIC_OPCODES | OPCODE_BIT(ATOMIC_WRITE));
	uint32_t skipped = qp->type == IBV_QPT_UD ? GRH_BYTES : 0;
	struct frame frame = {
		.transport = skipped || !is_reliable(qp) ? qp->type : IBV_QPT_RC,
		.opcode = packet->opcode,
		.flags = carries ? packet->flags : PACKET_WHOLE,
		.wants_ack = is_reliable(qp),
		.qp_num = qp->number,
		.psn = packet->psn & PSN_MASK,
		.qkey = packet->datagram.qkey,
		.source_qp = source,
		.immediate = packet->immediate,
		.rkey = packet->remote.rkey,
		.total = packet->opcode == IBV_WR_RDMA_READ ? packet->length
							    : packet->remote.remaining,
		.address = packet->remote.address,
		.operands = { packet->remote.operands[0], packet->remote.operands[1] },
	};

	/* The peer wrote the packet, and may be lying. */
	if (!opcode_in(packet->opcode, qp->opcodes & ~LOCAL_OPCODES) || packet->length < skipped ||
	    (atomic && packet->length != 8))
		return;
	write_packets(qp, &forth, frame, (const uint8_t *)payload + skipped,
		      carries || packet->opcode == IBV_WR_ATOMIC_WRITE ? packet->length - skipped
								       : 0);
	back.source = forth.destination;
	back.destination = forth.source;
	if (is_reliable(qp) && syndrome_of(answer) >= 0)
		write_answer(qp, &back, packet, payload, answer);
}
