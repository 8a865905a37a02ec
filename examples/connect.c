/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Connects by IP address: the client sends a word, and the server sends it back in capitals.
 *
 *	connect 127.0.0.1 &
 *	connect 127.0.0.1 hello
 *
 * Build: cc connect.c $(pkg-config --cflags --libs librdmacm)
 */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include <infiniband/anyverbs.h>
#include <rdma/rdma_verbs.h>

#define PORT "7471"

static struct {
	char in[64];
	char out[64];
} words;

static void check(int failed)
{
	if (failed) {
		fprintf(stderr, "%s\n", anyverbs_last_error());
		exit(1);
	}
}

/* @wait is rdma_get_send_comp() or rdma_get_recv_comp(). */
static void complete(struct rdma_cm_id *id, int (*wait)(struct rdma_cm_id *, struct ibv_wc *))
{
	struct ibv_wc completion;

	check(wait(id, &completion) < 0);
	if (completion.status != IBV_WC_SUCCESS) {
		fprintf(stderr, "%s: %s\n", ibv_wc_status_str(completion.status),
			anyverbs_qp_last_error(id->qp));
		exit(1);
	}
}

/* A synchronous id, which for a server is bound and for a client has its route and its QP. */
static struct rdma_cm_id *create_endpoint(const char *host, int flags)
{
	struct rdma_addrinfo hints = { .ai_flags = flags, .ai_port_space = RDMA_PS_TCP }, *address;
	struct ibv_qp_init_attr qp = {
		.cap = { .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
		.sq_sig_all = 1,
	};
	struct rdma_cm_id *id;

	check(rdma_getaddrinfo(host, PORT, &hints, &address));
	check(rdma_create_ep(&id, address, NULL, &qp));
	rdma_freeaddrinfo(address);
	return id;
}

/* The receive is posted before the connection exists, so that no message can come too early. */
static struct ibv_mr *expect_word(struct rdma_cm_id *id)
{
	struct ibv_mr *mr = rdma_reg_msgs(id, &words, sizeof(words));

	check(!mr);
	check(rdma_post_recv(id, NULL, words.in, sizeof(words.in) - 1, mr));
	return mr;
}

static void send_word(struct rdma_cm_id *id, struct ibv_mr *mr)
{
	check(rdma_post_send(id, NULL, words.out, sizeof(words.out) - 1, mr, 0));
	complete(id, rdma_get_send_comp);
}

static void hang_up(struct rdma_cm_id *id, struct ibv_mr *mr)
{
	check(rdma_disconnect(id));
	check(rdma_dereg_mr(mr));
	rdma_destroy_ep(id);
}

static void serve(const char *host)
{
	struct rdma_cm_id *listener = create_endpoint(host, RAI_PASSIVE), *id;
	struct ibv_mr *mr;

	check(rdma_listen(listener, 1));
	check(rdma_get_request(listener, &id));
	mr = expect_word(id);
	check(rdma_accept(id, NULL));
	complete(id, rdma_get_recv_comp);
	for (size_t i = 0; words.in[i]; i++)
		words.out[i] = (char)toupper((unsigned char)words.in[i]);
	send_word(id, mr);
	hang_up(id, mr);
	rdma_destroy_ep(listener);
}

static void ask(const char *host, const char *word)
{
	struct rdma_cm_id *id = create_endpoint(host, 0);
	struct ibv_mr *mr = expect_word(id);

	check(rdma_connect(id, NULL));
	snprintf(words.out, sizeof(words.out), "%s", word);
	send_word(id, mr);
	complete(id, rdma_get_recv_comp);
	printf("%s, over %s\n", words.in, ibv_get_device_name(id->verbs->device));
	hang_up(id, mr);
}

int main(int argc, char **argv)
{
	if (argc == 2) {
		serve(argv[1]);
	} else if (argc == 3) {
		ask(argv[1], argv[2]);
	} else {
		fprintf(stderr, "usage: %s ADDRESS [WORD]\n", argv[0]);
		return 2;
	}
	return 0;
}
