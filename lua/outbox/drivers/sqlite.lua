--- The dialect of SQLite, where the host's file is the store's own, or lies beside it.

---@class outbox.SqliteDialect: outbox.Dialect
local sqlite = { begin_locks = true }

local BUSY_TIMEOUT_MS = 5000

--- Straight into the table, which spares SQLite compiling the view's trigger each time.
local INSERT = "INSERT INTO main.svelty_outbox_intake_rows VALUES("
  .. "ifnull((SELECT max(seq) FROM main.svelty_outbox_intake_rows),0)+1,random(),"

--- The newest copied row stays, as the workers' bookmark. If a restored backup lacks it, the rows
--- before it are not the ones that were copied.
local TRIM = "DELETE FROM main.svelty_outbox_intake_rows WHERE seq < (SELECT min(seq,"
  .. " (SELECT min(seq) FROM main.svelty_outbox_intake_rows) + %d)"
  .. " FROM main.svelty_outbox_intake_rows WHERE seq = %s AND mark = %s)"

--- SQLite tells that a transaction is open only by refusing another.
---@param adapter outbox.Adapter
---@param sql string
---@return boolean? begun
---@return string? message
local function try_to_begin(adapter, sql)
  local begun, message = adapter.execute(sql)
  if begun then
    return true
  elseif tostring(message):find("within a transaction", 1, true) then
    return false
  end
  return nil, message
end

function sqlite.is_open(adapter)
  local begun, message = try_to_begin(adapter, "BEGIN")
  if not begun then
    return begun == false or nil, message
  end
  adapter.execute("COMMIT")
  return false
end

--- With the write lock taken first, no read in it can go stale and fail a later write.
function sqlite.begin(adapter)
  return try_to_begin(adapter, "BEGIN IMMEDIATE")
end

function sqlite.commit(adapter)
  return adapter.execute("COMMIT")
end

--- Returns the connection's file. Neither pragma takes a lock, or disturbs an open transaction.
---@param adapter outbox.Adapter
---@return string? path
---@return string? message
local function prepare_connection(adapter)
  local timeout, message = adapter.execute("PRAGMA busy_timeout")
  if type(timeout) ~= "table" then
    return nil, ("the outbox is in SQLite, and the connection is not: %s"):format(message)
  elseif tonumber(timeout[1]) == 0 then
    adapter.execute("PRAGMA busy_timeout = " .. BUSY_TIMEOUT_MS)
  end
  local main
  main, message = adapter.execute("PRAGMA database_list")
  if not main or (main[3] or "") == "" then
    return nil, message or "the connection's database is not in a file, so no worker could read it"
  end
  return main[3]
end

function sqlite.attach(box, adapter, _, is_open)
  local path, problem = prepare_connection(adapter)
  if not path then
    return nil, problem, "invalid"
  end
  local host, message, code = box._core:serve_host(is_open and "adopt_now" or "adopt", path)
  if not host then
    return nil, message, code
  end
  local intake, complete = {}, box._core.sqlite_values
  function intake.insert(...)
    return adapter.execute(complete(INSERT, ...))
  end
  function intake.insert_if_open(...)
    if sqlite.is_open(adapter) ~= false then
      return intake.insert(...)
    end
  end
  if host == "" then
    return intake -- in the store's own file, workers delete what they take in
  end
  function intake.trim(most)
    local copied, reason = box._core:serve_host("copied", host)
    if not copied or copied == "" then
      return copied and 0, reason
    end
    local result
    result, reason = adapter.execute(TRIM:format(most, copied:match("(%S+) (%S+)")))
    if result then
      result, reason = adapter.execute("SELECT changes()")
    end
    return result and math.tointeger(result[1]), reason
  end
  return intake
end

return sqlite
