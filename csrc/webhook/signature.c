#include "webhook/signature.h"

#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <openssl/sha.h>

#include "base/numbers.h"

#define PREFIX OB_TEXT("whsec_")
#define BASE64 "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"

enum { NEW_KEY_SIZE = 32 };

const char *const ob_format_names[] = {
    [OB_STANDARD] = "standard", [OB_SVELTYCMS] = "sveltycms", NULL};

static const unsigned char *bytes_of(ob_text text) { return (const unsigned char *)text.data; }

void ob_append_base64(ob_arena *arena, ob_bytes *out, ob_text bytes) {
  if (!ob_reserve(arena, out, (bytes.size + 2) / 3 * 4 + 1)) return;
  unsigned char *end = (unsigned char *)out->items + out->count;
  out->count += (size_t)EVP_EncodeBlock(end, bytes_of(bytes), (int)bytes.size);
}

static void append_hex(ob_arena *arena, ob_bytes *out, ob_text bytes) {
  static const char digits[] = "0123456789abcdef";
  for (size_t i = 0; i < bytes.size; i++) {
    const char pair[] = {digits[bytes_of(bytes)[i] >> 4], digits[bytes_of(bytes)[i] & 0xF]};
    ob_append(arena, out, (ob_text){pair, sizeof pair});
  }
}

ob_text ob_new_secret(ob_arena *arena) {
  unsigned char key[NEW_KEY_SIZE];
  ob_bytes secret = {0};
  if (RAND_bytes(key, sizeof key) != 1) {
    ob_fail(arena->error, OB_IO, "OpenSSL has no random bytes for a secret");
    return (ob_text){0};
  }
  ob_append(arena, &secret, PREFIX);
  ob_append_base64(arena, &secret, (ob_text){(const char *)key, sizeof key});
  return ob_bytes_text(&secret);
}

/* OpenSSL wants padding, and decodes it as zeros wherever it stands. */
static ob_text decode_base64(ob_arena *arena, ob_text text) {
  while (text.size && text.data[text.size - 1] == '=') text.size--;
  ob_text padded = ob_format(arena, "%.*s%.*s", OB_SHOW(text), (int)(-text.size % 4), "===");
  unsigned char *bytes = ob_alloc(arena, padded.size);
  if (!bytes || strspn(padded.data, BASE64) != text.size || text.size % 4 == 1) return (ob_text){0};
  EVP_DecodeBlock(bytes, bytes_of(padded), (int)padded.size);
  return (ob_text){(const char *)bytes, text.size * 3 / 4};
}

ob_text ob_key_of(ob_arena *arena, ob_webhook_format format, ob_text secret) {
  if (format == OB_SVELTYCMS && secret.size) return secret;
  size_t skipped = ob_text_starts(secret, PREFIX) ? PREFIX.size : 0;
  ob_text key = decode_base64(arena, (ob_text){secret.data + skipped, secret.size - skipped});
  if (!key.size) ob_fail(arena->error, OB_INVALID, "secret must be whsec_ followed by base64");
  return key;
}

/* Finding the algorithms costs more than a signature does, so a signer keeps them. */
static EVP_MAC_CTX *new_hmac(void) {
  const OSSL_PARAM parameters[] = {
      OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_DIGEST, OSSL_DIGEST_NAME_SHA2_256, 0),
      OSSL_PARAM_construct_end(),
  };
  EVP_MAC *mac = EVP_MAC_fetch(NULL, OSSL_MAC_NAME_HMAC, NULL);
  EVP_MAC_CTX *hmac = mac ? EVP_MAC_CTX_new(mac) : NULL;
  EVP_MAC_free(mac);
  if (hmac && EVP_MAC_CTX_set_params(hmac, parameters)) return hmac;
  EVP_MAC_CTX_free(hmac);
  return NULL;
}

void ob_signer_free(ob_signer *signer) {
  EVP_MAC_CTX_free(signer->hmac);
  signer->hmac = NULL;
}

void ob_append_signature(ob_arena *arena, ob_bytes *out, ob_signer *signer,
                         ob_webhook_format format, ob_text key, ob_signed content) {
  const ob_text parts[] = {content.id, OB_TEXT("."), content.timestamp, OB_TEXT("."), content.body};
  unsigned char digest[SHA256_DIGEST_LENGTH];
  if (!signer->hmac) signer->hmac = new_hmac();
  bool ok = signer->hmac && EVP_MAC_init(signer->hmac, bytes_of(key), key.size, NULL);
  for (size_t i = format == OB_STANDARD ? 0 : OB_COUNT(parts) - 1; i < OB_COUNT(parts); i++)
    ok = ok && EVP_MAC_update(signer->hmac, bytes_of(parts[i]), parts[i].size);
  if (!ok || !EVP_MAC_final(signer->hmac, digest, NULL, sizeof digest)) {
    ob_fail(arena->error, OB_IO, "OpenSSL cannot compute an HMAC-SHA256");
    return;
  }
  ob_text mac = {(const char *)digest, sizeof digest};
  ob_append(arena, out, format == OB_STANDARD ? OB_TEXT("v1,") : OB_TEXT("sha256="));
  (format == OB_STANDARD ? ob_append_base64 : append_hex)(arena, out, mac);
}
