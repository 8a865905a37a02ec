/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The kernel's commands, for providers of kernel devices.
 *
 * Each takes the object that the core passed to the operation, stores the kernel's answer in it,
 * and returns 0 or a negative errno with a reason. So a provider that fails half-way through a
 * create can call the matching destroy command. A destroy command succeeds on an unplugged
 * device, and does not wait for acknowledgements: the core does that after the operation.
 */
#ifndef INFINIBAND_PROVIDER_UVERBS_H
#define INFINIBAND_PROVIDER_UVERBS_H

#include <sys/syscall.h>
#include <unistd.h>

#include <infiniband/provider.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The driver's own part of a command and of its reply. NULL stands for neither. */
struct anyverbs_udata {
	const void *in;
	size_t in_size;
	void *out; /* zero wherever the kernel's reply is shorter */
	size_t out_size;
};

/* The version of the driver's ABI that the kernel reports. */
uint32_t anyverbs_device_abi(struct ibv_device *device);

int anyverbs_cmd_get_context(struct ibv_context *context, const struct anyverbs_udata *udata);
/* Can be a table's import() where the driver keeps nothing in the context. */
int anyverbs_cmd_import_context(struct ibv_context *context);
int anyverbs_cmd_query_device(struct ibv_context *context, struct ibv_device_attr_ex *attr,
			      const struct anyverbs_udata *udata);
int anyverbs_cmd_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr);
int anyverbs_cmd_query_gid(struct ibv_context *context, uint8_t port, uint32_t index,
			   struct ibv_gid_entry *entry);

int anyverbs_cmd_alloc_pd(struct ibv_pd *pd, const struct anyverbs_udata *udata);
int anyverbs_cmd_dealloc_pd(struct ibv_pd *pd);

int anyverbs_cmd_reg_mr(struct ibv_mr *mr, const struct anyverbs_udata *udata);
int anyverbs_cmd_dereg_mr(struct ibv_mr *mr);
int anyverbs_cmd_alloc_mw(struct ibv_mw *mw, const struct anyverbs_udata *udata);
int anyverbs_cmd_dealloc_mw(struct ibv_mw *mw);

int anyverbs_cmd_create_cq(struct ibv_cq *cq, const struct ibv_cq_init_attr_ex *attr,
			   const struct anyverbs_udata *udata);
int anyverbs_cmd_resize_cq(struct ibv_cq *cq, int cqe, const struct anyverbs_udata *udata);
int anyverbs_cmd_destroy_cq(struct ibv_cq *cq);

int anyverbs_cmd_create_srq(struct ibv_srq *srq, struct ibv_srq_init_attr_ex *attr,
			    const struct anyverbs_udata *udata);
int anyverbs_cmd_modify_srq(struct ibv_srq *srq, const struct ibv_srq_attr *attr, int mask,
			    const struct anyverbs_udata *udata);
int anyverbs_cmd_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr);
int anyverbs_cmd_destroy_srq(struct ibv_srq *srq);

/* Overwrites attr->cap with the kernel's answer. */
int anyverbs_cmd_create_qp(struct ibv_qp *qp, struct ibv_qp_init_attr_ex *attr,
			   const struct anyverbs_udata *udata);
int anyverbs_cmd_modify_qp(struct ibv_qp *qp, const struct ibv_qp_attr *attr, int mask,
			   const struct anyverbs_udata *udata);
/* Leaves attr->cap as the core passed it, since a provider may have reported its own sizes. */
int anyverbs_cmd_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask);
int anyverbs_cmd_destroy_qp(struct ibv_qp *qp);

int anyverbs_cmd_create_ah(struct ibv_ah *ah, const struct ibv_ah_attr *attr,
			   const struct anyverbs_udata *udata);
int anyverbs_cmd_destroy_ah(struct ibv_ah *ah);

int anyverbs_cmd_open_xrcd(struct ibv_xrcd *xrcd, int fd, int oflags);
int anyverbs_cmd_close_xrcd(struct ibv_xrcd *xrcd);

/*
 * Runs any ioctl method, with attributes as <rdma/rdma_user_ioctl_cmds.h> defines them. The
 * kernel's changes to @attrs are copied back.
 */
struct ib_uverbs_attr;
int anyverbs_cmd_ioctl(struct ibv_context *context, uint16_t object, uint16_t method,
		       struct ib_uverbs_attr *attrs, size_t count);

/* Maps a queue or register page that the driver offers. On failure *@addr is left alone. */
int anyverbs_cmd_mmap(struct ibv_context *context, uint64_t offset, size_t length, int protection,
		      void **addr);

/* The fast path through the kernel, with the public convention: these fit a table as they are. */
int anyverbs_cmd_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr);
int anyverbs_cmd_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
int anyverbs_cmd_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr,
			       struct ibv_recv_wr **bad_wr);
int anyverbs_cmd_poll_cq(struct ibv_cq *cq, int num_entries, struct ibv_wc *wc);
int anyverbs_cmd_req_notify_cq(struct ibv_cq *cq, int solicited_only);

/* A POST_SEND of no requests, built once, which tells a driver to look at a mapped send queue. */
struct anyverbs_doorbell {
	uint64_t command[4];
	struct ibv_qp *qp;
	int fd;
	uint32_t reply;
};

/* Call it after anyverbs_cmd_create_qp(). @doorbell must not move afterwards. */
void anyverbs_doorbell_init(struct anyverbs_doorbell *doorbell, struct ibv_qp *qp);

/* The slow half of anyverbs_doorbell_ring(), after write() gave @error. */
int anyverbs_doorbell_retry(struct anyverbs_doorbell *doorbell, int error) __attribute__((cold));

static inline int anyverbs_doorbell_call_(struct anyverbs_doorbell *doorbell, long call,
					  unsigned long second, unsigned long third)
{
	long result;

#if defined(__x86_64__) && !defined(__ILP32__)
	__asm__ volatile("syscall"
			 : "=a"(result)
			 : "0"(call), "D"(doorbell->fd), "S"(second), "d"(third)
			 : "rcx", "r11", "memory");
#else
	result = syscall(call, doorbell->fd, second, third);
	if (result < 0)
		result = -errno;
#endif
	return __builtin_expect(result < 0, 0) ? anyverbs_doorbell_retry(doorbell, (int)-result)
					       : 0;
}

/* Returns 0, or a positive errno with errno and the reason set. It is no cancellation point. */
static inline int anyverbs_doorbell_ring(struct anyverbs_doorbell *doorbell)
{
	return anyverbs_doorbell_call_(doorbell, SYS_write, (uintptr_t)doorbell->command,
				       sizeof(doorbell->command));
}

/*
 * A doorbell that also holds the system call which rings it. A borrowed device takes no write(), so
 * this is as quick there as anywhere, while the one above tries that first.
 */
struct anyverbs_doorbell_ex {
	struct anyverbs_doorbell base;
	long call;
	unsigned long arguments[2]; /* those after the descriptor */
	uint64_t method[9];
};

/* Call it after anyverbs_cmd_create_qp(). @doorbell must not move afterwards. */
void anyverbs_doorbell_init_ex(struct anyverbs_doorbell_ex *doorbell, struct ibv_qp *qp);

static inline int anyverbs_doorbell_ring_ex(struct anyverbs_doorbell_ex *doorbell)
{
	return anyverbs_doorbell_call_(&doorbell->base, doorbell->call, doorbell->arguments[0],
				       doorbell->arguments[1]);
}

#ifdef __cplusplus
}
#endif

#endif
