// SPDX-License-Identifier: BSD-2-Clause
/*
 * groups HOST2: multicast between this host and another, which two links join. See ./multicast
 * for their addresses. Each member is a context of its own, opened in its host's namespace.
 */
#include <arpa/inet.h>
#include <fcntl.h>
#include <sched.h>

#include <rdma/rdma_cma.h>

#include "tests/harness/setup.h"
#include "tests/harness/timing.h"

#define RECEIVES 32

struct family {
	const char *group;
	const char *addresses[2][2]; /* by link, then by host */
};

struct member {
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	struct ibv_ah *ah;
	struct {
		struct ibv_grh grh;
		uint32_t number;
	} buffers[RECEIVES];
};

static int hosts[2];

static void enter(int host)
{
	MUST(!setns(hosts[host], CLONE_NEWNET));
}

static union ibv_gid gid_of(const char *text)
{
	union ibv_gid gid = { .raw = { [10] = 0xff, 0xff } };

	MUST(inet_pton(AF_INET, text, &gid.raw[12]) || inet_pton(AF_INET6, text, &gid));
	return gid;
}

static bool is_port_open(void)
{
	return !system("grep -qs ':12B7 ' /proc/net/udp /proc/net/udp6");
}

static bool is_joined(const char *interface, const char *group)
{
	char command[128];

	snprintf(command, sizeof(command), "ip maddress show %s | grep -qw %s", interface, group);
	return !system(command);
}

static void make_qp(struct member *member, struct ibv_context *context, uint32_t flags)
{
	struct ibv_cq *cq = MUST(ibv_create_cq(context, RECEIVES, NULL, NULL, 0));
	struct ibv_qp_init_attr_ex init = {
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { RECEIVES, RECEIVES, 1, 1, 4 },
		.qp_type = IBV_QPT_UD,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS,
		.pd = MUST(ibv_alloc_pd(context)),
		.create_flags = flags,
	};

	member->qp = MUST(ibv_create_qp_ex(context, &init));
	member->mr = MUST(ibv_reg_mr(init.pd, member->buffers, sizeof(member->buffers),
				     IBV_ACCESS_LOCAL_WRITE));
	setup_connect(member->qp, (struct ibv_qp_attr){ .port_num = 1, .qkey = RDMA_UDP_QKEY });
	for (int i = 0; i < RECEIVES; i++) {
		struct ibv_sge sge = { (uintptr_t)&member->buffers[i],
				       sizeof(struct ibv_grh) + sizeof(uint32_t),
				       member->mr->lkey };
		struct ibv_recv_wr *bad, wr = { .wr_id = i, .sg_list = &sge, .num_sge = 1 };

		MUST(!ibv_post_recv(member->qp, &wr, &bad));
	}
}

static struct ibv_ah *ah_from(const struct member *member, const char *source, const char *group)
{
	union ibv_gid wanted = gid_of(source);
	struct ibv_ah_attr path;
	int index = 0;

	do
		path = setup_path(member->qp->context, index++);
	while (memcmp(&path.grh.dgid, &wanted, sizeof(wanted)) != 0);
	path.grh.dgid = gid_of(group);
	return MUST(ibv_create_ah(member->qp->pd, &path));
}

/* Through verbs alone, so it hears the first link. */
static void attach(struct member *member, const struct family *family, int host, const char *net,
		   uint32_t flags)
{
	union ibv_gid mgid = gid_of(family->group);

	enter(host);
	setenv("ANYVERBS_NET", net, 1);
	make_qp(member, MUST(setup_open("soft0")), flags);
	unsetenv("ANYVERBS_NET");
	MUST(!ibv_attach_mcast(member->qp, &mgid, 0));
	member->ah = ah_from(member, family->addresses[0][host], family->group);
}

static struct sockaddr *address_of(const char *text)
{
	struct rdma_addrinfo *info, hints = { .ai_flags = RAI_NUMERICHOST | RAI_NOROUTE };
	static struct sockaddr_storage address;

	MUST(!rdma_getaddrinfo(text, NULL, &hints, &info));
	memcpy(&address, info->ai_dst_addr, info->ai_dst_len);
	rdma_freeaddrinfo(info);
	return (struct sockaddr *)&address;
}

/* Through librdmacm, which stays with the host where it was first used. */
static void join(struct member *member, const char *source, const char *group)
{
	union ibv_gid mgid = gid_of(group);
	struct rdma_cm_id *id;

	MUST(!rdma_create_id(NULL, &id, NULL, RDMA_PS_UDP));
	MUST(!rdma_bind_addr(id, address_of(source)));
	MUST(!rdma_join_multicast(id, address_of(group), NULL));
	make_qp(member, id->verbs, 0);
	MUST(!ibv_attach_mcast(member->qp, &mgid, id->event->param.ud.ah_attr.dlid));
	member->ah = MUST(ibv_create_ah(member->qp->pd, &id->event->param.ud.ah_attr));
}

static void send_number(const struct member *member, struct ibv_ah *ah, uint32_t number)
{
	struct ibv_sge sge = { (uintptr_t)&number, sizeof(number), 0 };
	struct ibv_send_wr *bad, wr = { .sg_list = &sge,
					.num_sge = 1,
					.opcode = IBV_WR_SEND,
					.send_flags = IBV_SEND_INLINE,
					.wr.ud = { ah, 0xffffff, RDMA_UDP_QKEY } };

	MUST(!ibv_post_send(member->qp, &wr, &bad));
}

/* So a copy too many, or one that should not have come, fails the next call. */
static void expect_next(const struct member *member, uint32_t number)
{
	double limit = seconds_now() + 30;
	struct ibv_wc wc;

	while (!ibv_poll_cq(member->qp->recv_cq, 1, &wc))
		MUST(seconds_now() < limit && !usleep(100));
	MUST(wc.status == IBV_WC_SUCCESS && member->buffers[wc.wr_id].number == number);
}

static void test_family(const struct family *family)
{
	static struct member quiet, blocked, beside, far[2], second_link;
	union ibv_gid mgid = gid_of(family->group);
	struct ibv_ah *over_second_link;

	/* One that does not listen opens no port, and reaches only its host. */
	attach(&far[0], family, 1, "listen", 0);
	attach(&quiet, family, 0, "on", 0);
	send_number(&quiet, quiet.ah, 1);
	expect_next(&quiet, 1);
	MUST(!is_port_open() && !is_joined("eth0", family->group));

	attach(&far[1], family, 1, "listen", 0);
	attach(&blocked, family, 0, "listen", IBV_QP_CREATE_BLOCK_SELF_MCAST_LB);
	attach(&beside, family, 0, "listen", 0);
	MUST(is_joined("eth0", family->group) && !is_joined("eth1", family->group));
	for (uint32_t number = 2; number <= 3; number++) {
		send_number(&blocked, blocked.ah, number);
		expect_next(&quiet, number);
		expect_next(&beside, number);
		expect_next(&far[0], number);
		expect_next(&far[1], number);
	}

	/* Each hears only the link on which it has joined. */
	enter(1);
	join(&second_link, family->addresses[1][1], family->group);
	MUST(is_joined("eth1", family->group));
	send_number(&blocked, blocked.ah, 4);
	expect_next(&beside, 4);
	expect_next(&far[0], 4);
	enter(0);
	over_second_link = ah_from(&blocked, family->addresses[1][0], family->group);
	send_number(&blocked, over_second_link, 5);
	expect_next(&beside, 5);
	expect_next(&second_link, 5);

	enter(1);
	send_number(&far[0], far[0].ah, 6);
	expect_next(&far[0], 6);
	expect_next(&blocked, 6);
	expect_next(&beside, 6);

	/* The host leaves with its last QP. */
	enter(0);
	MUST(!ibv_detach_mcast(blocked.qp, &mgid, 0) && is_joined("eth0", family->group));
	MUST(!ibv_detach_mcast(beside.qp, &mgid, 0) && !is_joined("eth0", family->group));
	MUST(!ibv_close_device(blocked.qp->context) && !ibv_close_device(beside.qp->context));
	MUST(!is_port_open());
}

static void await_joined(const char *interface, const char *group)
{
	double limit = seconds_now() + 30;

	while (!is_joined(interface, group))
		MUST(seconds_now() < limit && !usleep(10000));
}

/* The member is on the second link, whose addresses then come back on a new one. */
static void test_new_interface(const char *host2)
{
	static struct member member, sender;
	char command[512];

	enter(1);
	join(&member, "203.0.113.2", "239.4.5.6");
	enter(0);
	snprintf(command, sizeof(command),
		 "ip link delete eth1 && ip link add eth2 up type veth peer name eth2 netns %s && "
		 "ip address add 203.0.113.1/24 dev eth2",
		 host2);
	MUST(!system(command));
	enter(1);
	MUST(!system("ip link set eth2 up && ip address add 203.0.113.2/24 dev eth2"));
	await_joined("eth2", "239.4.5.6");
	enter(0);
	MUST(!system("until ip link show eth2 | grep -q 'state UP'; do sleep 0.01; done"));
	setenv("ANYVERBS_NET", "listen", 1);
	make_qp(&sender, MUST(setup_open("soft0")), 0);
	send_number(&sender, ah_from(&sender, "203.0.113.1", "239.4.5.6"), 7);
	expect_next(&member, 7);
}

int main(int argc, char **argv)
{
	static const struct family families[] = {
		{ "239.1.2.3",
		  { { "198.51.100.1", "198.51.100.2" }, { "203.0.113.1", "203.0.113.2" } } },
		{ "ff0e::123",
		  { { "2001:db8::1", "2001:db8::2" }, { "2001:db8:1::1", "2001:db8:1::2" } } },
	};

	MUST(argc == 2);
	hosts[0] = open("/proc/self/ns/net", O_RDONLY);
	hosts[1] = open(argv[1], O_RDONLY);
	test_family(&families[0]);
	test_family(&families[1]);
	test_new_interface(argv[1]);
	return 0;
}
