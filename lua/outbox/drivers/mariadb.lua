--- The dialect of MariaDB.
local server = require("outbox.drivers.server")

---@class outbox.MariadbDialect: outbox.Dialect
local mariadb = { ends_early = true }

function mariadb.is_open(adapter)
  local row, message = adapter.execute("SELECT @@in_transaction OR NOT @@autocommit")
  return row and tonumber(row[1]) == 1, message
end

--- A second BEGIN would commit the first.
function mariadb.begin(adapter)
  local open, message = mariadb.is_open(adapter)
  if open ~= false then
    return open and false, message
  end
  return adapter.execute("START TRANSACTION")
end

--- A deadlock or DDL ends a transaction early, and COMMIT would then report success.
function mariadb.commit(adapter)
  local open, message = mariadb.is_open(adapter)
  if not open then
    return nil, message or "the transaction was ended early, by a deadlock or by DDL"
  end
  return adapter.execute("COMMIT")
end

--- Any other INSERT would make the driver forget the id of the host's last one.
local INTEGER = "CAST(? AS signed) + 0 * LAST_INSERT_ID(LAST_INSERT_ID())"

function mariadb.attach(box, adapter, about)
  local ok, message, code = server.check_database(
    about,
    adapter.execute("SELECT concat(identity, ' ', DATABASE()) FROM svelty_outbox_state")
  )
  if not ok then
    return nil, message, code
  end
  local text = "CONVERT(UNHEX(?) USING utf8mb4)"
  return { insert = server.inserter(box, adapter, text, INTEGER) }
end

return mariadb
