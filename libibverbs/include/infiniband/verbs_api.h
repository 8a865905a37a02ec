/* SPDX-License-Identifier: BSD-2-Clause */
/* The verbs' names for types and constants that the kernel's headers define. */
#ifndef VERBS_API_H
#define VERBS_API_H

#include <linux/types.h>

/* Makes the kernel's 64-bit address fields usable as pointers. */
#if __SIZEOF_POINTER__ == 8 || __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
#define RDMA_UAPI_PTR(type, name)              \
	union {                                \
		__aligned_u64 name##_data_u64; \
		type name;                     \
	}
#else
#define RDMA_UAPI_PTR(type, name)              \
	union {                                \
		__aligned_u64 name##_data_u64; \
		struct {                       \
			__u32 name##_reserved; \
			type name;             \
		};                             \
	}
#endif

#include <rdma/ib_user_verbs.h>

/* Only newer kernels' headers have these two, and the preprocessor cannot test for enumerators. */
#ifndef IB_USER_IOCTL_VERBS_H
#define RDMA_DRIVER_MANA __KERNEL_RDMA_DRIVER_MANA
#define RDMA_DRIVER_IONIC __KERNEL_RDMA_DRIVER_IONIC
#include <rdma/ib_user_ioctl_verbs.h>
#undef RDMA_DRIVER_MANA
#undef RDMA_DRIVER_IONIC

enum rdma_recent_driver_id {
	RDMA_DRIVER_MANA = 20,
	RDMA_DRIVER_IONIC,
};
#endif

/* Access flags in this range are hints, which a device is free to ignore. */
#define IBV_ACCESS_OPTIONAL_FIRST (1 << 20)
#define IBV_ACCESS_OPTIONAL_RANGE (0x3ff << 20)

#define IBV_ADVISE_MR_ADVICE_PREFETCH IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH
/* RHEL 8's kernel headers lack this enumerator. */
#define IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT ((enum ib_uverbs_advise_mr_advice)2)
#define IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_WRITE
#define IBV_ADVISE_MR_FLAG_FLUSH IB_UVERBS_ADVISE_MR_FLAG_FLUSH
#define IBV_FLOW_ACTION_ESP_FLAGS_DECRYPT IB_UVERBS_FLOW_ACTION_ESP_FLAGS_DECRYPT
#define IBV_FLOW_ACTION_ESP_FLAGS_ENCRYPT IB_UVERBS_FLOW_ACTION_ESP_FLAGS_ENCRYPT
#define IBV_FLOW_ACTION_ESP_FLAGS_ESN_NEW_WINDOW IB_UVERBS_FLOW_ACTION_ESP_FLAGS_ESN_NEW_WINDOW
#define IBV_FLOW_ACTION_ESP_FLAGS_FULL_OFFLOAD IB_UVERBS_FLOW_ACTION_ESP_FLAGS_FULL_OFFLOAD
#define IBV_FLOW_ACTION_ESP_FLAGS_INLINE_CRYPTO IB_UVERBS_FLOW_ACTION_ESP_FLAGS_INLINE_CRYPTO
#define IBV_FLOW_ACTION_ESP_FLAGS_TRANSPORT IB_UVERBS_FLOW_ACTION_ESP_FLAGS_TRANSPORT
#define IBV_FLOW_ACTION_ESP_FLAGS_TUNNEL IB_UVERBS_FLOW_ACTION_ESP_FLAGS_TUNNEL
#define IBV_FLOW_ACTION_ESP_KEYMAT_AES_GCM IB_UVERBS_FLOW_ACTION_ESP_KEYMAT_AES_GCM
#define IBV_FLOW_ACTION_ESP_REPLAY_BMP IB_UVERBS_FLOW_ACTION_ESP_REPLAY_BMP
#define IBV_FLOW_ACTION_ESP_REPLAY_NONE IB_UVERBS_FLOW_ACTION_ESP_REPLAY_NONE
#define IBV_FLOW_ACTION_IV_ALGO_SEQ IB_UVERBS_FLOW_ACTION_IV_ALGO_SEQ
#define IBV_QPF_GRH_REQUIRED IB_UVERBS_QPF_GRH_REQUIRED
#define ibv_advise_mr_advice ib_uverbs_advise_mr_advice
#define ibv_flow_action_esp ib_uverbs_flow_action_esp
#define ibv_flow_action_esp_encap ib_uverbs_flow_action_esp_encap
#define ibv_flow_action_esp_flags ib_uverbs_flow_action_esp_flags
#define ibv_flow_action_esp_keymat ib_uverbs_flow_action_esp_keymat
#define ibv_flow_action_esp_keymat_aes_gcm ib_uverbs_flow_action_esp_keymat_aes_gcm
#define ibv_flow_action_esp_keymat_aes_gcm_iv_algo ib_uverbs_flow_action_esp_keymat_aes_gcm_iv_algo
#define ibv_flow_action_esp_replay ib_uverbs_flow_action_esp_replay
#define ibv_flow_action_esp_replay_bmp ib_uverbs_flow_action_esp_replay_bmp

#endif
