--- The dialect of PostgreSQL.
local server = require("outbox.drivers.server")

---@class outbox.PostgresDialect: outbox.Dialect
local postgres = {}

--- BEGIN would not tell: inside a transaction it only warns. But `now()` is when the transaction
--- began, which outside of one is new for each statement.
local BEGAN = "SELECT CASE now() WHEN statement_timestamp() THEN 'now' ELSE CAST(now() AS text) END"

function postgres.is_open(adapter)
  local first, message = adapter.execute(BEGAN)
  if not first or first[1] == "now" then
    return first and false, message
  end
  local second
  second, message = adapter.execute(BEGAN)
  return second and second[1] == first[1], message
end

function postgres.begin(adapter)
  local open, message = postgres.is_open(adapter)
  if open ~= false then
    return open and false, message
  end
  return adapter.execute("BEGIN")
end

--- After a failed statement, COMMIT would roll back and report success. Any other statement fails.
function postgres.commit(adapter)
  if adapter.takes_scripts then
    return adapter.execute("SELECT; COMMIT")
  end
  local sound, message = adapter.execute("SELECT 1")
  if not sound then
    return nil, message
  end
  return adapter.execute("COMMIT")
end

function postgres.resume(adapter)
  adapter.execute("BEGIN")
end

--- Asked first, since a failed query would spoil the host's open transaction.
local FIND_STATE = "SELECT count(*) FROM pg_class"
  .. " WHERE relname = 'svelty_outbox_state' AND pg_table_is_visible(oid)"

function postgres.attach(box, adapter, about)
  local row, problem = adapter.execute(FIND_STATE)
  if row and tonumber(row[1]) == 0 then
    row, problem = nil, "there is no outbox on its search path"
  elseif row then
    row, problem =
      adapter.execute("SELECT concat(identity, ' ', current_database()) FROM svelty_outbox_state")
  end
  local ok, message, code = server.check_database(about, row, problem)
  if not ok then
    return nil, message, code
  end
  local text = "convert_from(decode(?, 'hex'), 'UTF8')"
  local insert = server.inserter(box, adapter, text, "CAST(? AS bigint)")
  return { insert = insert, insert_if_open = insert } -- a failed transaction refuses it by itself
end

return postgres
