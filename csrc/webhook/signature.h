/* Secrets, and the signatures that they make. */
#pragma once

#include <openssl/types.h>

#include "base/arena.h"

typedef enum { OB_STANDARD, OB_SVELTYCMS } ob_webhook_format;

/* By ob_webhook_format, and then NULL. */
extern const char *const ob_format_names[];

/* What a signature covers. The format of SveltyCMS signs the body alone. */
typedef struct {
  ob_text id, timestamp, body;
} ob_signed;

/* For one thread at a time. It starts zeroed. */
typedef struct {
  EVP_MAC_CTX *hmac;
} ob_signer;

void ob_signer_free(ob_signer *signer);

/* Failures here and below go to the arena's error. */
ob_text ob_new_secret(ob_arena *arena);
/* The key that a secret stands for. It fails if the format cannot use that secret. */
ob_text ob_key_of(ob_arena *arena, ob_webhook_format format, ob_text secret);

/* Appends "v1," and base64, or "sha256=" and hex. */
void ob_append_signature(ob_arena *arena, ob_bytes *out, ob_signer *signer,
                         ob_webhook_format format, ob_text key, ob_signed content);
void ob_append_base64(ob_arena *arena, ob_bytes *out, ob_text bytes);
