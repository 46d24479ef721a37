/* The schema, as the steps that build it. A released step never changes: add another.
 *
 * Each statement that defines something commits by itself, so a crash can leave half a step. Every
 * step can therefore be run again, and the version is raised only after its last statement. */
#include <assert.h>
#include <inttypes.h>
#include <mysqld_error.h>

#include "store/mariadb/connection.h"

#define TABLE(name, columns)                                                                       \
  "CREATE TABLE IF NOT EXISTS svelty_outbox_" name " (" columns ")"                                \
  " ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARSET = utf8mb4 COLLATE = utf8mb4_nopad_bin;"

/* clang-format off */
/* It comes first, and marks all that follows as ours. */
static const char format_table[] =
    TABLE("format", "id BIGINT PRIMARY KEY, version BIGINT")
    "INSERT IGNORE INTO svelty_outbox_format VALUES (1, 0);";

static const char log_1[] =
    TABLE("head", "id BIGINT PRIMARY KEY, position BIGINT")
    "INSERT IGNORE INTO svelty_outbox_head VALUES (1, 0);"

    TABLE("state", "id BIGINT PRIMARY KEY, identity BIGINT, serial BIGINT, generation BIGINT,"
          " routed BIGINT, pruned BIGINT, clock BIGINT, skew BIGINT")
    "INSERT IGNORE INTO svelty_outbox_state"
    " VALUES (1, CONV(LEFT(SHA1(UUID()), 15), 16, 10), 0, 0, 0, 0, 0, 0);"

    TABLE("events", "position BIGINT PRIMARY KEY, tenant VARCHAR(255), type VARCHAR(255),"
          " aggregate_type VARCHAR(255), aggregate_id VARCHAR(255), created_at BIGINT,"
          " delay_ms BIGINT, size BIGINT, id VARCHAR(36), defect TEXT, payload LONGTEXT,"
          " INDEX svelty_outbox_events_by_id (id)")

    TABLE("spool_marks", "id BIGINT PRIMARY KEY, stored BIGINT")
    TABLE("spool_dirs", "id BIGINT PRIMARY KEY, path TEXT");

static const char deliveries_1[] =
    TABLE("subscriptions", "id BIGINT PRIMARY KEY, name VARCHAR(255), lanes BIGINT, paused BIGINT,"
          " created_at BIGINT, definition LONGTEXT,"
          " UNIQUE INDEX svelty_outbox_subscriptions_by_name (name)")

    TABLE("lanes", "lane BIGINT PRIMARY KEY, due_at BIGINT, queued BIGINT, waiting BIGINT,"
          " retry_at BIGINT, owner BIGINT, token BIGINT, expires_at BIGINT, careful BIGINT,"
          " running BIGINT, streak BIGINT, resume_at BIGINT, served_at BIGINT, delivered BIGINT,"
          " failed BIGINT, minute BIGINT, minute_delivered BIGINT, minute_failed BIGINT, note TEXT")

    TABLE("queue", "lane BIGINT, block BIGINT, mask BIGINT, largest BIGINT,"
          " PRIMARY KEY (lane, block), INDEX svelty_outbox_queue_by_block (block)")

    TABLE("retries", "position BIGINT, lane BIGINT, state BIGINT, aggregate BIGINT, due_at BIGINT,"
          " attempts BIGINT, suspect BIGINT, size BIGINT, PRIMARY KEY (position, lane),"
          " INDEX svelty_outbox_retries_by_due (lane, state, due_at, position),"
          " INDEX svelty_outbox_retries_by_aggregate (lane, state, aggregate, position)")

    TABLE("receipts", "block BIGINT, subscription BIGINT, serial BIGINT, discarded BIGINT,"
          " mask BIGINT, settled_at BIGINT, PRIMARY KEY (block, subscription, serial, discarded)")

    TABLE("attempts", "position BIGINT, subscription BIGINT, serial BIGINT, number BIGINT,"
          " failed_at BIGINT, duration_ms BIGINT, http_status BIGINT, error LONGTEXT,"
          " detail LONGTEXT, PRIMARY KEY (position, subscription, serial)")

    TABLE("samples", "minute BIGINT, lane BIGINT, delivered BIGINT, failed BIGINT, backlog BIGINT,"
          " PRIMARY KEY (minute, lane)");

/* AUTO_INCREMENT would change the host's last insert id. A sequence would tie the table, and so any
 * dump of the host's, to the database's name. No column has a length, to which a host that is not
 * in strict mode would have its text cut without a word. */
static const char intake_1[] =
    TABLE("intake", "_id LONGTEXT DEFAULT UUID(), tenantId LONGTEXT DEFAULT 'default',"
          " eventType LONGTEXT NOT NULL, aggregateType LONGTEXT NOT NULL,"
          " aggregateId LONGTEXT NOT NULL, payload LONGTEXT NOT NULL,"
          " createdAt BIGINT DEFAULT " OB_MARIADB_NOW ", delayMs BIGINT DEFAULT 0,"
          " seq BIGINT INVISIBLE DEFAULT " OB_MARIADB_NEXT_SEQ " PRIMARY KEY,"
          " size BIGINT AS (LENGTH(payload)) STORED INVISIBLE");
/* clang-format on */

static const char view_1[] =
    "CREATE VIEW IF NOT EXISTS svelty_outbox AS SELECT id AS _id, tenant AS tenantId,"
    " type AS eventType, aggregate_type AS aggregateType, aggregate_id AS aggregateId, payload,"
    " status,"
    " (SELECT IFNULL(MAX(number), 0) FROM svelty_outbox_attempts WHERE position = e.position)"
    "  AS attempts,"
    " (SELECT error FROM svelty_outbox_attempts WHERE position = e.position"
    "  ORDER BY serial DESC, subscription DESC LIMIT 1) AS lastError,"
    " created_at AS createdAt,"
    " GREATEST(created_at, IFNULL(settled_at, 0), (SELECT IFNULL(MAX(failed_at), 0)"
    "  FROM svelty_outbox_attempts WHERE position = e.position)) AS updatedAt,"
    " CASE status WHEN 'delivered' THEN settled_at END AS deliveredAt"
    " FROM (SELECT l.*,"
    "  CASE WHEN position > (SELECT routed FROM svelty_outbox_state WHERE id = 1)"
    "    OR EXISTS (SELECT 1 FROM svelty_outbox_queue"
    "     WHERE block = l.position DIV 64 AND (mask >> (l.position & 63)) & 1) THEN 'pending'"
    "   ELSE (SELECT CASE WHEN MIN(state) = 3 THEN 'failed' WHEN COUNT(*) THEN 'pending'"
    "    ELSE 'delivered' END FROM svelty_outbox_retries WHERE position = l.position)"
    "  END AS status,"
    "  (SELECT MAX(settled_at) FROM svelty_outbox_receipts"
    "   WHERE block = l.position DIV 64 AND (mask >> (l.position & 63)) & 1) AS settled_at"
    "  FROM svelty_outbox_events l) e;";

/* The scripts of entry N bring format N to N + 1. */
static const char *const steps[][5] = {{log_1, deliveries_1, intake_1, view_1}};
static_assert(OB_COUNT(steps) == OB_FORMAT_VERSION, "each format has its step");

/* The store's format, or -1 if it is refused. */
static int64_t accepted_version(ob_mariadb *self) {
  /* In this order, a view that another process has just made is never seen without the table. */
  ob_mariadb_add(self, "SELECT table_type = 'VIEW' FROM information_schema.tables"
                       " WHERE table_schema = DATABASE() AND table_name = 'svelty_outbox';");
  ob_mariadb_send(self);
  MYSQL_ROW named = ob_mariadb_next_row(self);
  bool has_name = named, is_view = named && ob_mariadb_integer(named, 0);

  ob_mariadb_add(self, "SELECT version FROM svelty_outbox_format;");
  int64_t version = ob_mariadb_number(self);
  bool has_format = mysql_errno(self->db) != ER_NO_SUCH_TABLE;
  if (!has_format) self->base.error.code = OB_OK;

  bool name_taken = has_name && !(is_view && has_format);
  return ob_store_accepts(&self->base, self->address.label, version, name_taken) ? version : -1;
}

/* Such locks are the whole server's, and their names are short. One ends with its connection. */
#define LOCK_NAME "CONCAT('svelty_outbox.', SHA1(DATABASE()))"

void ob_mariadb_migrate(ob_mariadb *self) {
  int64_t version = accepted_version(self);
  if (version < 0 || version == OB_FORMAT_VERSION) return;
  ob_mariadb_add(self, "SELECT GET_LOCK(" LOCK_NAME ", %" PRId64 " / 1000);",
                 ob_mariadb_longest_wait_ms(self));
  if (!ob_mariadb_number(self))
    ob_fail(&self->base.error, OB_BUSY, "%s is being set up by another connection",
            self->address.label);
  /* Another process may have been first. */
  for (version = accepted_version(self); version >= 0 && version < OB_FORMAT_VERSION; version++) {
    ob_mariadb_add(self, "%s", format_table);
    for (const char *const *script = steps[version]; *script; script++)
      ob_mariadb_add(self, "%s", *script);
    ob_mariadb_add(self, "UPDATE svelty_outbox_format SET version = %" PRId64 ";", version + 1);
  }
  ob_mariadb_add(self, "DO RELEASE_LOCK(" LOCK_NAME ");");
  ob_mariadb_send(self);
}
