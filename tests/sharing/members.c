// SPDX-License-Identifier: BSD-2-Clause
/*
 * Processes that share UDP port 4791, while others are stopped or killed. Each has one UD QP, and
 * reports the number in every datagram that it gets. The packets come over loopback.
 */
#include <arpa/inet.h>
#include <dirent.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "providers/soft/format/roce_packet.h"
#include "tests/harness/setup.h"
#include "tests/harness/timing.h"

#define QKEY 0x1234
#define MAD_BYTES 256
#define RECEIVES 16
#define PATIENCE_MS 30000

struct member {
	pid_t pid;
	int reports;
	uint32_t qp_num;
	uint32_t last; /* of the numbers that it has reported */
};

enum {
	GSI = 1,    /* its QP stands for QP 1 */
	TRACED = 2, /* it stops before it opens the device */
};

static uint32_t numbers_sent;

static void report(int fd, uint32_t number)
{
	MUST(write(fd, &number, sizeof(number)) == sizeof(number));
}

static void post_receive(struct ibv_qp *qp, const struct ibv_mr *mr, uint64_t index)
{
	uint32_t size = mr->length / RECEIVES;
	struct ibv_sge sge = { (uintptr_t)mr->addr + index * size, size, mr->lkey };
	struct ibv_recv_wr *bad, wr = { .wr_id = index, .sg_list = &sge, .num_sge = 1 };

	MUST(!ibv_post_recv(qp, &wr, &bad));
}

static _Noreturn void serve(int reports, int flags)
{
	static struct {
		struct ibv_grh grh;
		uint32_t words[MAD_BYTES / 4];
	} buffers[RECEIVES];
	struct ibv_context *context = MUST(setup_open("soft0"));
	struct ibv_comp_channel *channel = MUST(ibv_create_comp_channel(context));
	struct ibv_cq *cq = MUST(ibv_create_cq(context, RECEIVES, NULL, channel, 0));
	struct ibv_qp_init_attr_ex init = {
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { 1, RECEIVES, 1, 1, 0 },
		.qp_type = IBV_QPT_UD,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS,
		.pd = MUST(ibv_alloc_pd(context)),
		.create_flags = flags & GSI ? IBV_QP_CREATE_SOURCE_QPN : 0,
		.source_qpn = flags & GSI ? GSI_QP_NUM : 0,
	};
	struct ibv_mr *mr =
		MUST(ibv_reg_mr(init.pd, buffers, sizeof(buffers), IBV_ACCESS_LOCAL_WRITE));
	struct ibv_qp *qp = MUST(ibv_create_qp_ex(context, &init));
	struct ibv_wc wc;
	void *unused;

	setup_connect(qp, (struct ibv_qp_attr){ .port_num = 1, .qkey = QKEY });
	for (int i = 0; i < RECEIVES; i++)
		post_receive(qp, mr, i);
	report(reports, flags & GSI ? GSI_QP_NUM : qp->qp_num);
	for (;;) {
		MUST(!ibv_req_notify_cq(cq, 0));
		while (ibv_poll_cq(cq, 1, &wc) > 0) {
			uint32_t number = buffers[wc.wr_id].words[0];

			MUST(wc.status == IBV_WC_SUCCESS);
			post_receive(qp, mr, wc.wr_id);
			report(reports, number);
		}
		MUST(!ibv_get_cq_event(channel, &cq, &unused));
		ibv_ack_cq_events(cq, 1);
	}
}

/* 0 if none comes in time. */
static uint32_t next_report(const struct member *member, int milliseconds)
{
	uint32_t number = 0;

	if (poll(&(struct pollfd){ member->reports, POLLIN, 0 }, 1, milliseconds))
		MUST(read(member->reports, &number, sizeof(number)) == sizeof(number));
	return number;
}

static void await_stop(pid_t task)
{
	int status;

	MUST(waitpid(task, &status, __WALL | WUNTRACED) == task && WIFSTOPPED(status));
}

static void await_joining(struct member *member)
{
	member->qp_num = MUST(next_report(member, PATIENCE_MS));
}

static struct member member_new(int flags)
{
	struct member member = { .last = numbers_sent };
	int ends[2];

	MUST(!pipe(ends));
	member.pid = fork();
	if (!member.pid) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		if (flags & TRACED)
			MUST(!ptrace(PTRACE_TRACEME, 0, 0, 0) && !raise(SIGSTOP));
		serve(ends[1], flags);
	}
	close(ends[1]);
	member.reports = ends[0];
	if (flags & TRACED) {
		await_stop(member.pid);
		MUST(!ptrace(PTRACE_SETOPTIONS, member.pid, 0, PTRACE_O_TRACESYSGOOD));
	} else {
		await_joining(&member);
	}
	return member;
}

static void member_stop(const struct member *member)
{
	MUST(!kill(member->pid, SIGSTOP));
	await_stop(member->pid);
}

static void member_kill(const struct member *member)
{
	MUST(!kill(member->pid, SIGKILL));
	while (waitpid(-1, NULL, __WALL) != member->pid)
		;
	close(member->reports);
}

static void send_next_number(uint32_t qp_num)
{
	static struct sockaddr_in from, to;
	static int fd;
	struct roce_packet packet = { .transport = IBV_QPT_UD,
				      .opcode = IBV_WR_SEND,
				      .flags = PACKET_ONLY,
				      .qp_num = qp_num,
				      .qkey = QKEY,
				      .length = MAD_BYTES };
	size_t size = roce_packet_size(&packet);
	uint8_t bytes[MAD_BYTES + ROCE_MAX_OVERHEAD] = { 0 };
	struct ip_udp ip = { .source_port = 50000 };

	if (!fd) {
		from = to = (struct sockaddr_in){
			AF_INET, htons(ip.source_port), { htonl(INADDR_LOOPBACK) }, { 0 }
		};
		to.sin_port = htons(ROCE_PORT);
		fd = socket(AF_INET, SOCK_DGRAM, 0);
		MUST(!bind(fd, (struct sockaddr *)&from, sizeof(from)));
	}
	gid_set_ipv4(&ip.source, &from.sin_addr);
	ip.destination = ip.source;
	numbers_sent++;
	memcpy(roce_packet_write(&packet, bytes), &numbers_sent, sizeof(numbers_sent));
	icrc_write(&ip, 0, bytes, size);
	MUST(sendto(fd, bytes, size, 0, (struct sockaddr *)&to, sizeof(to)) > 0);
}

/* Every number up to the latest, in order. One may come twice in a row. */
static void expect_all_numbers(struct member *member)
{
	while (member->last != numbers_sent) {
		uint32_t number = MUST(next_report(member, PATIENCE_MS));

		MUST(number == member->last || number == member->last + 1);
		member->last = number;
	}
}

/* With one datagram, so any that is steered wrongly is missed. */
static void expect_hears(const struct member *member)
{
	send_next_number(member->qp_num);
	while (MUST(next_report(member, PATIENCE_MS)) != numbers_sent)
		;
}

/* While sockets change their positions, datagrams may be lost. */
static void expect_hears_again(const struct member *member)
{
	double limit = seconds_now() + PATIENCE_MS / 1000.0;
	uint32_t before = numbers_sent;

	do {
		MUST(seconds_now() < limit);
		send_next_number(member->qp_num);
	} while (next_report(member, 10) <= before);
}

static void all_stopped(void)
{
	struct member members[7];

	for (int i = 0; i < 7; i++) {
		members[i] = member_new(i % 2 ? GSI : 0);
		expect_hears(&members[i]);
		/* So members 2 and 4 each find nobody to ask. */
		for (int j = i - 1; j <= i && (i == 1 || i == 3); j++)
			member_stop(&members[j]);
	}
	/* The sockets that are ahead close, first as their owners die, then as they move. */
	member_kill(&members[0]);
	member_kill(&members[1]);
	for (int i = 4; i < 7; i++)
		expect_hears_again(&members[i]);
	MUST(!kill(members[2].pid, SIGCONT) && !kill(members[3].pid, SIGCONT));
	for (int round = 0; round < 2; round++)
		for (int i = 2; i < 7; i++)
			expect_hears_again(&members[i]);
	for (int i = 2; i < 7; i++)
		member_kill(&members[i]);
}

/* Lets a traced thread run to the end of its next system call, and returns the call's number. */
static long finish_next_call(pid_t task)
{
	struct __ptrace_syscall_info info = { 0 };
	long number = -1;

	while (info.op != PTRACE_SYSCALL_INFO_EXIT) {
		MUST(!ptrace(PTRACE_SYSCALL, task, 0, 0));
		await_stop(task);
		MUST(ptrace(PTRACE_GET_SYSCALL_INFO, task, sizeof(info), &info) > 0);
		if (info.op == PTRACE_SYSCALL_INFO_ENTRY)
			number = (long)info.entry.nr;
	}
	return number;
}

/* To the end of the next call that others could notice. False once it starts its thread. */
static bool advance_joining(const struct member *member)
{
	for (;;) {
		long call = finish_next_call(member->pid);

		if (call == SYS_clone || call == SYS_clone3)
			return false;
		if (call == SYS_bind || call == SYS_listen || call == SYS_sendmsg ||
		    call == SYS_recvmsg || call == SYS_setsockopt)
			return true;
	}
}

static void release(struct member *member)
{
	MUST(!ptrace(PTRACE_DETACH, member->pid, 0, 0));
	await_joining(member);
}

/* One is stopped at each step of joining. It then goes on, or is killed. */
static void joining(void)
{
	bool more = true;
	int steps;

	for (steps = 1; more; steps++) {
		struct member first = member_new(0), victim = member_new(TRACED), late, later;

		for (int i = 0; i < steps && more; i++)
			more = advance_joining(&victim);
		late = member_new(0);
		expect_hears(&late);
		if (steps % 2 || !more) {
			member_kill(&victim);
		} else {
			release(&victim);
			expect_hears(&victim);
		}
		later = member_new(0);
		expect_hears(&first);
		expect_hears(&late);
		expect_hears(&later);
		if (steps % 2 == 0 && more)
			member_kill(&victim);
		member_kill(&first);
		member_kill(&late);
		member_kill(&later);
	}
	MUST(steps > 10);
}

/* The first member of all is stopped after each bind(): of its names, and of its UDP sockets. */
static void founding(void)
{
	int binds = 0;

	for (bool more = true; more; binds++) {
		struct member victim = member_new(TRACED), late;

		for (int done = 0; done <= binds && more;) {
			long call = finish_next_call(victim.pid);

			more = call != SYS_clone && call != SYS_clone3;
			done += call == SYS_bind;
		}
		late = member_new(0);
		expect_hears(&late);
		release(&victim);
		expect_hears_again(&victim);
		expect_hears_again(&late);
		member_kill(&victim);
		member_kill(&late);
	}
	MUST(binds > 4);
}

/* Several read the socket at once, and one gets to the ring only when thousands have come. */
static void mad_burst(void)
{
	struct member members[4];

	for (int i = 0; i < 4; i++)
		members[i] = member_new(GSI);
	member_stop(&members[3]);
	while (numbers_sent < 6000) {
		/* As many as the smallest socket holds. */
		for (int i = 0; i < 100; i++)
			send_next_number(GSI_QP_NUM);
		expect_all_numbers(&members[0]);
	}
	MUST(!kill(members[3].pid, SIGCONT));
	for (int i = 0; i < 4; i++) {
		expect_all_numbers(&members[i]);
		member_kill(&members[i]);
	}
}

static pid_t service_thread_of(const struct member *member)
{
	const struct dirent *entry;
	pid_t newest = 0;
	char path[32];
	DIR *tasks;

	snprintf(path, sizeof(path), "/proc/%d/task", member->pid);
	tasks = MUST(opendir(path));
	while ((entry = readdir(tasks)))
		newest = (pid_t)strtol(entry->d_name, NULL, 10);
	closedir(tasks);
	return newest;
}

/* The member that reads a MAD is stopped after each call, up to the one that removes the MAD. */
static void mad_reader(void)
{
	struct member listener = member_new(GSI);
	long call = 0;

	for (int steps = 0; call != SYS_recvfrom; steps++) {
		for (int killed = 0; killed < 2; killed++) {
			struct member victim = member_new(0);
			pid_t thread = service_thread_of(&victim);

			member_stop(&listener);
			MUST(!ptrace(PTRACE_SEIZE, thread, 0, PTRACE_O_TRACESYSGOOD));
			MUST(!ptrace(PTRACE_INTERRUPT, thread, 0, 0));
			await_stop(thread);
			send_next_number(GSI_QP_NUM);
			send_next_number(GSI_QP_NUM);
			while (finish_next_call(thread) != SYS_recvmsg)
				;
			for (int i = 0; i < steps; i++)
				call = finish_next_call(thread);
			if (killed)
				member_kill(&victim);
			MUST(!kill(listener.pid, SIGCONT));
			expect_all_numbers(&listener);
			if (killed)
				continue;
			/* It must not post what it had read. */
			MUST(!ptrace(PTRACE_DETACH, thread, 0, 0));
			expect_hears(&victim);
			/* That number was not for QP 1, so it can serve again. */
			numbers_sent--;
			send_next_number(GSI_QP_NUM);
			expect_all_numbers(&listener);
			member_kill(&victim);
		}
		MUST(steps < 20);
	}
	member_kill(&listener);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} cases[] = { { "all-stopped", all_stopped },
		      { "joining", joining },
		      { "founding", founding },
		      { "mad-burst", mad_burst },
		      { "mad-reader", mad_reader } };

	MUST(argc == 2);
	for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
		if (!strcmp(argv[1], cases[i].name)) {
			cases[i].run();
			return 0;
		}
	}
	return 2;
}
