#include "base/ids.h"

#include <endian.h>
#include <uuid.h>

#define LOW_62_BITS ((UINT64_C(1) << 62) - 1)

static ob_id spell(const uuid_t uuid) {
  ob_id id;
  uuid_unparse_lower(uuid, id.text);
  return id;
}

int64_t ob_random(void) {
  uuid_t uuid;
  uint64_t bits;
  uuid_generate_random(uuid);
  memcpy(&bits, uuid + 8, sizeof bits);
  bits = be64toh(bits) & LOW_62_BITS;
  return bits ? (int64_t)bits : 1;
}

/* After the time come 12 random bits and a 62-bit counter that starts at random (RFC 9562, 6.2).
 * The counter alone keeps one source's ids apart, whatever the clock does. */
ob_id ob_id_next(ob_id_source *source, int64_t now_ms) {
  if (!source->counter) {
    source->counter = (uint64_t)ob_random() >> 1;
    source->salt = (uint16_t)(ob_random() & 0xFFF);
  }
  if (now_ms > source->millisecond) source->millisecond = now_ms;
  uint64_t halves[2] = {
      htobe64((uint64_t)source->millisecond << 16 | 0x7000 | source->salt),
      htobe64(UINT64_C(1) << 63 | ++source->counter),
  };
  return spell((const unsigned char *)halves);
}

ob_id ob_id_named(ob_text tenant, ob_text key) {
  UUID_DEFINE(root, 0x5c, 0x1e, 0x7b, 0x42, 0x93, 0xd6, 0x4f, 0x0a, 0xb8, 0x27, 0x6e, 0x51, 0xc4,
              0x0d, 0x39, 0xf5);
  uuid_t of_tenant, of_key;
  uuid_generate_sha1(of_tenant, root, tenant.data, tenant.size);
  uuid_generate_sha1(of_key, of_tenant, key.data, key.size);
  return spell(of_key);
}

bool ob_id_parse(ob_text text, ob_id *id) {
  uuid_t uuid;
  if (text.size != OB_ID_SIZE || uuid_parse_range(text.data, text.data + text.size, uuid))
    return false;
  *id = spell(uuid);
  return true;
}
