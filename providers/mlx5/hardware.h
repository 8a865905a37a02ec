/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What a ConnectX card reads and writes in memory, and where its doorbells are. The names are those
 * of the vendor's <infiniband/mlx5dv.h> and of the kernel's driver.
 */
#ifndef MLX5_HARDWARE_H
#define MLX5_HARDWARE_H

#include <assert.h>
#include <endian.h>
#include <linux/types.h>
#include <stdint.h>

/*
 * A WQE's size is counted in data segments (DS) of 16 bytes. A send WQE starts on a basic block
 * (WQEBB), with a control segment; then come an address vector or a remote address, an atomic's
 * operands, and the data.
 */
#define MLX5_SEND_WQE_DS 16
#define MLX5_SEND_WQE_BB 64
#define WQE_MAX_BYTES (63 * MLX5_SEND_WQE_DS)

enum mlx5_opcode {
	MLX5_OPCODE_SEND_INVAL = 0x01,
	MLX5_OPCODE_RDMA_WRITE = 0x08,
	MLX5_OPCODE_RDMA_WRITE_IMM = 0x09,
	MLX5_OPCODE_SEND = 0x0a,
	MLX5_OPCODE_SEND_IMM = 0x0b,
	MLX5_OPCODE_RDMA_READ = 0x10,
	MLX5_OPCODE_ATOMIC_CS = 0x11,
	MLX5_OPCODE_ATOMIC_FA = 0x12,
};

enum mlx5_fm_ce_se {
	MLX5_WQE_CTRL_SOLICITED = 0x02,
	MLX5_WQE_CTRL_CQ_UPDATE = 0x08,
	MLX5_WQE_CTRL_FENCE = 0x80,
};

struct mlx5_wqe_ctrl_seg {
	__be32 opmod_idx_opcode; /* the 16-bit count of WQEBBs before it << 8 | enum mlx5_opcode */
	__be32 qpn_ds;		 /* QP number << 8 | size in DS */
	__be32 fm_ce_se;	 /* in the last byte; we leave the signature and the rest zero */
	__be32 imm;		 /* or the rkey to invalidate */
};

struct mlx5_wqe_raddr_seg {
	__be64 raddr;
	__be32 rkey;
	__be32 reserved;
};

struct mlx5_wqe_atomic_seg {
	__be64 swap_add;
	__be64 compare;
};

/* What a byte_count of zero means. */
#define DATA_SEG_MAX_BYTES 0x80000000U
/* An inline segment has only a byte_count, with this bit; its bytes follow at once. */
#define MLX5_INLINE_SEG 0x80000000U
#define INLINE_HEADER_BYTES 4
/* Ends a receive's scatter list short of the end of its WQE. */
#define MLX5_INVALID_LKEY 0x100

struct mlx5_wqe_data_seg {
	__be32 byte_count;
	__be32 lkey;
	__be64 addr;
};

#define MLX5_EXTENDED_UD_AV 0x80000000U
#define AV_GRH (1U << 30)
#define AV_SGID_INDEX_SHIFT 20
#define FLOW_LABEL_MASK 0xfffff
/* Added to the ibv_rate codes up to IBV_RATE_120_GBPS, which then just fill four bits. */
#define MLX5_STAT_RATE_OFFSET 5

/* An address vector. */
struct mlx5_wqe_av {
	__be32 qkey;
	__be32 reserved0;
	__be32 dqp_dct;
	uint8_t stat_rate_sl;
	uint8_t fl_mlid;
	union {
		__be16 rlid;
		__be16 udp_sport;
	};
	__be32 reserved1;
	uint8_t rmac[6];
	uint8_t tclass;
	uint8_t hop_limit;
	__be32 grh_gid_fl;
	uint8_t rgid[16];
};

/* Starts each WQE of an SRQ. The card follows these links. */
struct mlx5_wqe_srq_next_seg {
	__be16 reserved0;
	__be16 next_wqe_index;
	uint8_t reserved1[12];
};

enum mlx5_cqe_opcode {
	MLX5_CQE_REQ = 0,
	MLX5_CQE_RESP_WR_IMM = 1,
	MLX5_CQE_RESP_SEND = 2,
	MLX5_CQE_RESP_SEND_IMM = 3,
	MLX5_CQE_RESP_SEND_INV = 4,
	MLX5_CQE_RESIZE_CQ = 5,
	MLX5_CQE_REQ_ERR = 13,
	MLX5_CQE_RESP_ERR = 14,
	MLX5_CQE_INVALID = 15,
};

enum mlx5_cqe_syndrome {
	MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR = 0x01,
	MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR = 0x02,
	MLX5_CQE_SYNDROME_LOCAL_PROT_ERR = 0x04,
	MLX5_CQE_SYNDROME_WR_FLUSH_ERR = 0x05,
	MLX5_CQE_SYNDROME_MW_BIND_ERR = 0x06,
	MLX5_CQE_SYNDROME_BAD_RESP_ERR = 0x10,
	MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR = 0x11,
	MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR = 0x12,
	MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR = 0x13,
	MLX5_CQE_SYNDROME_REMOTE_OP_ERR = 0x14,
	MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR = 0x15,
	MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR = 0x16,
	MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR = 0x22,
};

/* QP numbers, user indices and a CQ's consumer index all have 24 bits. */
#define MASK_24_BITS 0xffffff
/* In op_own. The card inverts what it writes here each time that it wraps around the CQ. */
#define MLX5_CQE_OWNER_MASK 1

struct mlx5_cqe64 {
	uint8_t reserved0[17];
	uint8_t ml_path;
	uint8_t reserved1[4];
	__be16 slid;
	__be32 flags_rqpn; /* has a GRH << 28 (two bits) | SL << 24 | source QP */
	uint8_t reserved2[4];
	__be32 srqn_uidx; /* the user index that we gave the kernel when it made the QP */
	__be32 imm_inval_pkey;
	uint8_t reserved3[4];
	__be32 byte_cnt;
	union {
		__be64 timestamp;
		struct {
			uint8_t reserved4[6];
			uint8_t vendor_err_synd;
			uint8_t syndrome;
		};
	};
	union {
		__be32 sop_drop_qpn;
		uint8_t wqe_opcode;
	};
	__be16 wqe_counter;
	uint8_t reserved5;
	uint8_t op_own; /* enum mlx5_cqe_opcode << 4 | the owner bit. Written last. */
};

/* Doorbell records: counters in memory, which the card reads when it needs to. */
struct qp_dbrec {
	__be32 rcv; /* an SRQ has only this */
	__be32 snd; /* in WQEBBs */
};

#define CQ_ARM_SN_SHIFT 28
#define MLX5_CQ_DB_REQ_NOT_SOL (1U << 24)

struct cq_dbrec {
	__be32 set_ci;
	__be32 arm;
};

/*
 * A user access region (UAR) is the card's own memory. It has a doorbell for CQs and four BlueFlame
 * registers (bfregs), of which the kernel hands out two. Each has two buffers, used in turn.
 */
#define MLX5_ADAPTER_PAGE_SIZE 4096
#define MLX5_CQ_DOORBELL 0x20
#define MLX5_BF_OFFSET 0x800
#define MLX5_BFREGS_PER_UAR 4
#define MLX5_NON_FP_BFREGS_PER_UAR 2

static_assert(sizeof(struct mlx5_wqe_ctrl_seg) == MLX5_SEND_WQE_DS, "control segment");
static_assert(sizeof(struct mlx5_wqe_av) == 3 * MLX5_SEND_WQE_DS, "address vector");
static_assert(sizeof(struct mlx5_wqe_srq_next_seg) == MLX5_SEND_WQE_DS, "next segment");
static_assert(sizeof(struct mlx5_cqe64) == 64, "CQE");

#endif
