--- The dialect of MariaDB.
local server = require("outbox.drivers.server")

---@class outbox.MariadbDialect: outbox.Dialect
local mariadb = {}

local IS_OPEN = "(@@in_transaction OR NOT @@autocommit)"

--- A check and a statement in one round trip.
---@param condition string
---@param statement string
---@param refusal string
---@return string
local function only_if(condition, statement, refusal)
  local sql = "IF %s THEN %s; ELSE SIGNAL SQLSTATE '25000' SET MESSAGE_TEXT = '%s'; END IF"
  return sql:format(condition, statement, refusal)
end

function mariadb.is_open(adapter)
  local row, message = adapter.execute("SELECT " .. IS_OPEN)
  return row and tonumber(row[1]) == 1, message
end

--- A second BEGIN would commit the first.
local BEGIN = only_if("NOT " .. IS_OPEN, "START TRANSACTION", "a transaction is open")

--- A deadlock or DDL ends a transaction early, and COMMIT would then report success.
local COMMIT = only_if(IS_OPEN, "COMMIT", "the transaction was ended early, by a deadlock or DDL")

function mariadb.begin(adapter)
  local begun, message = adapter.execute(BEGIN)
  if not begun and tostring(message):find("a transaction is open", 1, true) then
    return false
  end
  return begun, message
end

function mariadb.commit(adapter)
  return adapter.execute(COMMIT)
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
  -- The type may not be NULL, so this checks on the transaction without another round trip.
  local guarded =
    server.inserter(box, adapter, text, INTEGER, ("IF(%s, %s, NULL)"):format(IS_OPEN, text))
  return {
    insert = server.inserter(box, adapter, text, INTEGER),
    insert_if_open = function(...)
      local inserted, problem = guarded(...)
      return inserted, (inserted or mariadb.is_open(adapter) ~= false) and problem or nil
    end,
  }
end

return mariadb
