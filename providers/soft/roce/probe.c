// SPDX-License-Identifier: BSD-2-Clause
#include <fcntl.h>

#include "providers/soft/roce/probe.h"
#include "providers/soft/roce/roce.h"
#include "util/descriptor.h"
#include "util/probe.h"

#define GSI_QKEY 0x80010000

void roce_open_process_locks(struct roce *roce)
{
	roce->process_locks_fd = fd_own(open(PROCESS_LOCK_FILE, O_RDONLY | O_CLOEXEC));
}

static bool is_absent(const struct roce *roce, uint32_t process)
{
	struct flock range = { .l_type = F_WRLCK,
			       .l_start = FIRST_PROCESS_LOCK + process,
			       .l_len = process == PROCESS_ANY ? INT64_C(1) << 32 : 1 };

	if (process == PROCESS_UNLOCKED || (process == PROCESS_ANY && roce->link.hca->gsi_qp))
		return false;
	return !fcntl(fd_checked(roce->process_locks_fd), F_OFD_GETLK, &range) &&
	       range.l_type == F_UNLCK;
}

static struct roce_packet mad_packet(void)
{
	return (struct roce_packet){ .transport = IBV_QPT_UD,
				     .opcode = IBV_WR_SEND,
				     .flags = PACKET_ONLY,
				     .qp_num = GSI_QP_NUM,
				     .qkey = GSI_QKEY,
				     .source_qp = GSI_QP_NUM,
				     .length = PROBE_BYTES };
}

/* An answer wakes every process of the asker's host, so a living process gets none. */
static void answer_probe(struct roce_lane *lane, const struct ip_udp *ip, struct probe *probe)
{
	const struct route back = {
		.ip = { .source = ip->destination,
			.destination = ip->source,
			.hop_limit = UINT8_MAX },
		.ifindex = ip->scope,
		.qp_num = GSI_QP_NUM,
	};
	const struct roce_packet packet = mad_packet();

	probe->is_response = true;
	probe->answer = is_absent(lane->roce, probe->process) ? PROBE_ABSENT : PROBE_PRESENT;
	if (probe->answer == PROBE_PRESENT && probe->process != PROCESS_ANY)
		return;
	probe_encode(probe, tx_add(lane, &back, &packet));
	tx_flush(lane);
}

void roce_take_mad(struct roce_lane *lane, const struct ip_udp *ip,
		   const struct roce_packet *packet)
{
	struct probe probe;

	if (packet->qkey == GSI_QKEY && probe_decode(packet->payload, &probe) && !probe.is_response)
		answer_probe(lane, ip, &probe);
	else
		reuseport_post_mad(lane->roce, ip, packet);
}

void roce_report_unreachable(struct roce_lane *lane, const union ibv_gid *remote, uint32_t scope,
			     int error, uint64_t arrived)
{
	const struct ip_udp ip = { .source = *remote, .destination = *remote, .scope = scope };
	const struct probe probe = {
		.is_response = true,
		.answer = error == ECONNREFUSED ? PROBE_PORT_UNREACHABLE : PROBE_HOST_UNREACHABLE,
		.time = arrived,
	};
	struct roce_packet packet = mad_packet();
	uint8_t bytes[PROBE_BYTES];

	probe_encode(&probe, bytes);
	packet.payload = bytes;
	reuseport_post_mad(lane->roce, &ip, &packet);
}
