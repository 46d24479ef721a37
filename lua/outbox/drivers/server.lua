--- What the dialects of PostgreSQL and MariaDB share.
local server = {}

local COLUMNS = "_id, tenantId, eventType, aggregateType, aggregateId, payload, createdAt, delayMs"

--- Makes the function that inserts an event. Text travels as hex, which no character set, quoting
--- mode or driver's rewriting can change.
---@param box outbox.Box
---@param adapter outbox.Adapter
---@param text string SQL that turns the hex in `?` into text
---@param integer string SQL that turns the digits in `?` into an integer
---@param event_type? string in place of `text`, for the event's type
---@return outbox.Insert
function server.inserter(box, adapter, text, integer, event_type)
  local values = { "?", text, event_type or text, text, text, text, integer, integer }
  local sql = ("INSERT INTO svelty_outbox_intake (%s) VALUES (%s)"):format(
    COLUMNS,
    table.concat(values, ", ")
  )
  local execute, hex = adapter.execute, box._core.hex
  if not adapter.binds then
    sql = sql:gsub("%?", "'%%s'")
    execute = function(template, ...)
      return adapter.execute(template:format(...))
    end
  end
  return function(id, tenant, type, aggregate_type, aggregate_id, json, created_at, delay_ms)
    tenant, type, json = hex(tenant), hex(type), hex(json)
    aggregate_type, aggregate_id = hex(aggregate_type), hex(aggregate_id)
    local at, delay = tostring(created_at), tostring(delay_ms)
    return execute(sql, id, tenant, type, aggregate_type, aggregate_id, json, at, delay)
  end
end

--- Refuses a connection to any other database than the store's, a copy of it included.
---@param about outbox.About
---@param row? outbox.Row the identity of the connection's outbox, a space, and its database's name
---@param problem? string why there is no row
---@return true? ok
---@return string? message
---@return outbox.Code? code
function server.check_database(about, row, problem)
  if type(row) == "table" and row[1] == ("%d %s"):format(about.identity, about.database) then
    return true
  end
  local message = "the connection is not to the outbox's own database, %s: %s"
  problem = problem or "it leads to another outbox"
  return nil, message:format(about.database, problem), "invalid"
end

return server
