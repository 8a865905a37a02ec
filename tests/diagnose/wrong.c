// SPDX-License-Identifier: BSD-2-Clause
/*
 * A program with the mistakes that verbs users make most, which knows nothing of anyverbs. It
 * prints what it was told: an errno or a completion's status. With "fixed", it does as the
 * library's message advises.
 *
 *	wrong DEVICE MISTAKE [fixed]
 */
#include <errno.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <rdma/rdma_cma.h>

#include "util/compiler.h"

#include "pair.h"

#define PAGE 65536 /* a multiple of any page size */

static const char *device;
static struct side a, b;
static bool fixed;

static const char *told(int error)
{
	return error ? strerrorname_np(error) : "success";
}

static const char *made(const void *object)
{
	return told(object ? 0 : errno);
}

/* A refusal must come in all three ways. */
static const char *post(struct ibv_send_wr *wr)
{
	struct ibv_send_wr *bad = NULL;
	int error;

	errno = 0;
	error = ibv_post_send(a.qp, wr, &bad);
	MUST(!error || (errno == error && bad == wr));
	return error				    ? told(error)
	       : wr->send_flags & IBV_SEND_SIGNALED ? ibv_wc_status_str(side_wait(&a))
						    : told(0);
}

static const char *send_bytes(uint32_t length, int flags)
{
	struct ibv_sge sge;
	struct ibv_send_wr wr = request_for(&a, &b, IBV_WR_SEND, &sge);

	sge.length = length;
	wr.send_flags |= flags;
	return post(&wr);
}

static void connect_and_receive(void)
{
	pair_connect(&a, &b);
	side_receive(&b);
}

static const char *peer_destroyed(void)
{
	connect_and_receive();
	MUST(fixed || !ibv_destroy_qp(b.qp));
	return send_bytes(8, 0);
}

static const char *peer_died(void)
{
	uint32_t number = a.qp->qp_num;
	const char *result;
	int ends[2];
	pid_t child;

	MUST(!pipe(ends));
	child = fork();
	MUST(child >= 0);
	if (!child) {
		side_open(&b, device, IBV_QPT_RC);
		side_connect(&b, number);
		side_receive(&b);
		side_receive(&b);
		MUST(write(ends[1], &b.qp->qp_num, sizeof(number)) > 0);
		sleep(60);
		_exit(1);
	}
	MUST(read(ends[0], &number, sizeof(number)) > 0);
	side_connect(&a, number);
	MUST(!strcmp(send_bytes(8, 0), "success"));
	MUST(fixed || (!kill(child, SIGKILL) && wait(NULL) == child));
	result = send_bytes(8, 0);
	MUST(!fixed || !ibv_destroy_qp(a.qp));
	MUST(!fixed || (!kill(child, SIGKILL) && wait(NULL) == child));
	return result;
}

static const char *path_mtu(void)
{
	a.attr.path_mtu = fixed ? IBV_MTU_1024 : IBV_MTU_4096;
	connect_and_receive();
	side_receive(&b);
	MUST(!strcmp(send_bytes(8, 0), "success"));
	return send_bytes(4096, 0);
}

static const char *to_rtr(int toggled)
{
	MUST(!side_move(&a, IBV_QPS_INIT, setup_mask(IBV_QPT_RC, IBV_QPS_INIT)));
	a.attr.dest_qp_num = b.qp->qp_num;
	if (!side_move(&a, IBV_QPS_RTR,
		       setup_mask(IBV_QPT_RC, IBV_QPS_RTR) ^ (fixed ? 0 : toggled)))
		return told(0);
	MUST(a.qp->state == IBV_QPS_INIT);
	return told(errno);
}

static const char *empty_gid(void)
{
	a.attr.ah_attr.grh.sgid_index += fixed ? 0 : 40;
	return to_rtr(0);
}

static const char *not_global(void)
{
	a.attr.ah_attr.is_global = fixed;
	return to_rtr(0);
}

static const char *bad_mask(void)
{
	return to_rtr(IBV_QP_MIN_RNR_TIMER | IBV_QP_SQ_PSN);
}

static const char *reset_twice(void)
{
	return told(side_move(&a, IBV_QPS_RESET, 0)
			    ?: side_move(&a, IBV_QPS_RESET, 0)
			    ?: side_move(&a, IBV_QPS_INIT, setup_mask(IBV_QPT_RC, IBV_QPS_INIT)));
}

static char *map(size_t size)
{
	char *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	MUST(pages != MAP_FAILED);
	return pages;
}

static const char *memlock(void)
{
	struct rlimit limit;

	MUST(!getrlimit(RLIMIT_MEMLOCK, &limit));
	if (!fixed)
		limit.rlim_cur = min(limit.rlim_max, 1 << 20);
	MUST(!setrlimit(RLIMIT_MEMLOCK, &limit));
	return made(ibv_reg_mr(a.pd, map(4 << 20), 4 << 20, RIGHTS));
}

static const char *unmapped(void)
{
	char *pages = map(3 * (size_t)PAGE);

	MUST(!munmap(pages + PAGE, PAGE));
	return made(ibv_reg_mr(a.pd, pages, fixed ? PAGE : PAGE + 1, RIGHTS));
}

static const char *read_only(void)
{
	char *pages = map(PAGE);

	MUST(!mprotect(pages, PAGE, PROT_READ));
	return made(ibv_reg_mr(a.pd, pages, PAGE, fixed ? 0 : RIGHTS));
}

static const char *inline_byte(void)
{
	connect_and_receive();
	return send_bytes(a.init.cap.max_inline_data + !fixed, IBV_SEND_INLINE);
}

static struct ibv_device_attr limits(void)
{
	struct ibv_device_attr attr;

	MUST(!ibv_query_device(a.context, &attr));
	return attr;
}

static const char *create_sge(void)
{
	a.init.cap.max_send_sge = limits().max_sge + !fixed;
	return made(ibv_create_qp(a.pd, &a.init));
}

static const char *create_entry(void)
{
	return made(ibv_create_cq(a.context, fixed ? DEPTH : limits().max_cqe + 1, NULL, NULL, 0));
}

static const char *overfill(void)
{
	struct ibv_recv_wr wr = { 0 }, *bad = NULL;
	int error = 0;

	pair_connect(&a, &b);
	for (uint32_t i = 0; i < a.init.cap.max_recv_wr + !fixed; i++)
		error = ibv_post_recv(a.qp, &wr, &bad);
	MUST(!error || (errno == error && bad == &wr));
	return told(error);
}

static const char *post_sge(void)
{
	struct ibv_sge list[64];
	struct ibv_send_wr wr = request_for(&a, &b, IBV_WR_SEND, list);

	wr.num_sge = (int)a.init.cap.max_send_sge + !fixed;
	for (int i = 1; i < wr.num_sge; i++)
		list[i] = list[0];
	connect_and_receive();
	return post(&wr);
}

static const char *unsignalled(void)
{
	struct ibv_sge sge;
	struct ibv_send_wr wr = request_for(&a, &b, IBV_WR_RDMA_WRITE, &sge);
	const char *result = told(0);

	pair_connect(&a, &b);
	for (int i = 1; i <= 8 * DEPTH && !strcmp(result, "success"); i++) {
		wr.send_flags = fixed && i % 8 == 0 ? IBV_SEND_SIGNALED : 0;
		result = post(&wr);
	}
	return result;
}

static const char *write_through(struct ibv_pd *pd, size_t length, int access, bool retire)
{
	struct ibv_mr *mr = ibv_reg_mr(pd, b.bytes, length, access);
	struct ibv_sge sge;
	struct ibv_send_wr wr = request_for(&a, &b, IBV_WR_RDMA_WRITE, &sge);

	MUST(mr);
	if (!fixed)
		wr.wr.rdma.rkey = mr->rkey;
	MUST(!retire || !ibv_dereg_mr(mr));
	pair_connect(&a, &b);
	return post(&wr);
}

static const char *key_retired(void)
{
	return write_through(b.pd, BYTES, RIGHTS, true);
}

static const char *key_of_other_pd(void)
{
	return write_through(ibv_alloc_pd(b.context), BYTES, RIGHTS, false);
}

static const char *key_range(void)
{
	return write_through(b.pd, 7, RIGHTS, false);
}

static const char *key_rights(void)
{
	return write_through(b.pd, BYTES, IBV_ACCESS_LOCAL_WRITE, false);
}

/* The next three hang unless fixed, and their caller ends them. */
static const char *unacknowledged_cq(void)
{
	struct ibv_cq *cq;
	void *unused;

	connect_and_receive();
	MUST(!ibv_req_notify_cq(b.cq, 0));
	send_bytes(8, 0);
	MUST(!ibv_get_cq_event(b.channel, &cq, &unused) && !ibv_destroy_qp(b.qp));
	ibv_ack_cq_events(cq, fixed);
	return told(ibv_destroy_cq(cq));
}

static const char *unacknowledged_qp(void)
{
	struct ibv_async_event event;

	pair_connect(&a, &b);
	a.attr.en_sqd_async_notify = 1;
	MUST(!side_move(&a, IBV_QPS_SQD, IBV_QP_EN_SQD_ASYNC_NOTIFY));
	MUST(!ibv_get_async_event(a.context, &event));
	if (fixed)
		ibv_ack_async_event(&event);
	return told(ibv_destroy_qp(a.qp));
}

static const char *unacknowledged_id(void)
{
	struct sockaddr_in address = { AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	MUST(channel && !rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	MUST(!rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, 1000));
	MUST(!rdma_get_cm_event(channel, &event));
	MUST(!fixed || !rdma_ack_cm_event(event));
	return told(rdma_destroy_id(id) ? errno : 0);
}

static const char *half_a_page(void)
{
	char *page = map(PAGE);
	int status;

	MUST(ibv_reg_mr(a.pd, page, 2048, RIGHTS));
	if (!fork()) {
		*(volatile char *)(page + 3000) = 1;
		_exit(0);
	}
	MUST(wait(&status) > 0);
	return status ? "the child crashed" : told(0);
}

/* Of our own making: the C library's and a sanitizer's mappings come and go by themselves. */
static size_t count_resources(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[512];
	size_t count;
	glob_t fds;

	MUST(maps && !glob("/proc/self/fd/*", 0, NULL, &fds));
	for (count = fds.gl_pathc; fgets(line, sizeof(line), maps);)
		count += strstr(line, "s 0") || strstr(line, "wrong-private");
	globfree(&fds);
	fclose(maps);
	return count;
}

static const char *for_days(void)
{
	enum {
		ROUNDS = 200
	};
	size_t size = 2 * (size_t)ROUNDS * PAGE, before;
	int fd = memfd_create("wrong-private", 0);
	char *pages[2];

	MUST(fd >= 0 && !ftruncate(fd, (off_t)size));
	pages[0] = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 0);
	pages[1] = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	before = count_resources();
	for (size_t i = 0; i < ROUNDS; i++) {
		struct ibv_mr *mr = ibv_reg_mr(a.pd, pages[i % 2] + 2 * i * PAGE, 100, RIGHTS);

		MUST(mr && !ibv_dereg_mr(mr));
	}
	return count_resources() == before ? told(0) : "mappings or descriptors were left";
}

static const char *closed_first(void)
{
	struct ibv_cq *cq = ibv_create_cq(a.context, DEPTH, NULL, NULL, 0);

	MUST(cq && (fixed || !ibv_close_device(a.context)));
	return told(ibv_destroy_cq(cq));
}

#define MISTAKE(name)       \
	{                   \
#name, name \
	}

static const struct {
	const char *name;
	const char *(*make)(void);
} mistakes[] = {
	MISTAKE(peer_destroyed),    MISTAKE(peer_died),		MISTAKE(path_mtu),
	MISTAKE(empty_gid),	    MISTAKE(not_global),	MISTAKE(bad_mask),
	MISTAKE(reset_twice),	    MISTAKE(memlock),		MISTAKE(unmapped),
	MISTAKE(read_only),	    MISTAKE(inline_byte),	MISTAKE(create_sge),
	MISTAKE(create_entry),	    MISTAKE(overfill),		MISTAKE(post_sge),
	MISTAKE(unsignalled),	    MISTAKE(key_retired),	MISTAKE(key_of_other_pd),
	MISTAKE(key_range),	    MISTAKE(key_rights),	MISTAKE(unacknowledged_cq),
	MISTAKE(unacknowledged_qp), MISTAKE(unacknowledged_id), MISTAKE(half_a_page),
	MISTAKE(for_days),	    MISTAKE(closed_first),
};

int main(int argc, char **argv)
{
	for (size_t i = 0; argc >= 3 && i < ARRAY_SIZE(mistakes); i++) {
		if (strcmp(argv[2], mistakes[i].name) != 0)
			continue;
		device = argv[1];
		fixed = argc > 3;
		MUST(!ibv_fork_init());
		side_open(&a, device, IBV_QPT_RC);
		side_open(&b, device, IBV_QPT_RC);
		printf("told: %s\n", mistakes[i].make());
		/* Careless to the end, it frees nothing. */
		_exit(fflush(stdout));
	}
	errx(2, "usage: wrong DEVICE MISTAKE [fixed]");
}
