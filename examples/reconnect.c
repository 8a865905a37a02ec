// SPDX-License-Identifier: BSD-2-Clause
/*
 * A client fills a server's table, a slot at a time, and reconnects when a write fails. An
 * injected fault shows whether that path works:
 *
 *	anyverbs run -- ./reconnect serve 127.0.0.1 &
 *	anyverbs run --fault request=40 -- ./reconnect fill 127.0.0.1
 *
 * Build: cc reconnect.c $(pkg-config --cflags --libs librdmacm)
 */
#include <err.h>
#include <stdio.h>
#include <string.h>

#include <rdma/rdma_verbs.h>

#define PORT "7472"
#define SLOTS 100
#define MAX_CONNECTIONS 10

/* The server's private data. Both ends are taken to have one byte order. */
struct target {
	uint64_t address;
	uint32_t rkey;
};

static uint32_t table[SLOTS];

#define MUST(condition) ((condition) ? (void)0 : err(1, "%s", #condition))

static struct rdma_cm_id *endpoint(struct rdma_addrinfo *address)
{
	struct ibv_qp_init_attr attr = { .cap = { 1, 1, 1, 1, sizeof(*table) }, .sq_sig_all = 1 };
	struct rdma_cm_id *id;

	MUST(!rdma_create_ep(&id, address, NULL, &attr));
	return id;
}

static void serve_one(struct rdma_cm_id *listener)
{
	static struct target target;
	struct rdma_conn_param reply = { &target, sizeof(target), .rnr_retry_count = 7 };
	struct rdma_cm_event *hang_up;
	struct rdma_cm_id *id;
	struct ibv_mr *mr;

	MUST(!rdma_get_request(listener, &id));
	mr = rdma_reg_write(id, table, sizeof(table));
	MUST(mr);
	target.address = (uintptr_t)table;
	target.rkey = mr->rkey;
	/* A client may be gone before the accept has ended, and that is no error of ours. */
	if (!rdma_accept(id, &reply) && !rdma_get_cm_event(id->channel, &hang_up))
		rdma_ack_cm_event(hang_up);
	rdma_destroy_qp(id);
	rdma_dereg_mr(mr);
	rdma_destroy_ep(id);
}

static int serve(struct rdma_addrinfo *address)
{
	struct rdma_cm_id *listener = endpoint(address);
	int right = 0;

	MUST(!rdma_listen(listener, 4));
	puts("listening");
	fflush(stdout);
	while (!table[SLOTS - 1])
		serve_one(listener);
	rdma_destroy_ep(listener);
	for (uint32_t slot = 0; slot < SLOTS; slot++)
		right += table[slot] == slot + 1;
	printf("%d of %d slots are right\n", right, SLOTS);
	return right != SLOTS;
}

/* Over one connection. Returns the first slot that is not known to have arrived. */
static uint32_t fill_from(struct rdma_addrinfo *address, uint32_t slot)
{
	struct rdma_cm_id *id = endpoint(address);
	struct target target;
	struct ibv_wc wc;

	MUST(!rdma_connect(id, NULL));
	memcpy(&target, id->event->param.conn.private_data, sizeof(target));
	for (; slot < SLOTS; slot++) {
		uint32_t value = slot + 1;

		MUST(!rdma_post_write(id, NULL, &value, sizeof(value), NULL, IBV_SEND_INLINE,
				      target.address + slot * sizeof(value), target.rkey));
		MUST(rdma_get_send_comp(id, &wc) == 1);
		if (wc.status != IBV_WC_SUCCESS) {
			printf("write %u: %s; reconnecting\n", value, ibv_wc_status_str(wc.status));
			break;
		}
	}
	rdma_disconnect(id);
	rdma_destroy_ep(id);
	return slot;
}

static int fill(struct rdma_addrinfo *address)
{
	int connections = 0;
	uint32_t slot = 0;

	for (; slot < SLOTS && connections < MAX_CONNECTIONS; connections++)
		slot = fill_from(address, slot);
	printf("%u slots written, connections: %d\n", slot, connections);
	return slot != SLOTS;
}

int main(int argc, char **argv)
{
	struct rdma_addrinfo hints = { .ai_port_space = RDMA_PS_TCP }, *address;
	int status;

	if (argc != 3 || (strcmp(argv[1], "serve") != 0 && strcmp(argv[1], "fill") != 0))
		errx(2, "usage: reconnect serve|fill ADDRESS");
	hints.ai_flags = strcmp(argv[1], "serve") ? 0 : RAI_PASSIVE;
	MUST(!rdma_getaddrinfo(argv[2], PORT, &hints, &address));
	status = hints.ai_flags ? serve(address) : fill(address);
	rdma_freeaddrinfo(address);
	return status;
}
