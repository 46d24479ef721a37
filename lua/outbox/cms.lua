--- A CMS's write path: each create, update and delete gives exactly one event.
local check = require("outbox.check")
local outbox = require("outbox")

local cms = {}

---@class outbox.Change
---@field action "create"|"update"|"delete"
---@field collection string
---@field id? string|integer the write may fill it in
---@field data? any
---@field user_id? string|integer
---@field tenant? string

local POLLING_INTERVAL_MS = 5000
local INVALIDATE = "cacheInvalidated"
local TYPES = { create = "entry:create", update = "entry:update", delete = "entry:delete" }

local check_action = check.one_of("create", "update", "delete")
local check_persist_options = check.options({ buffered = check.boolean })
local check_mutation_options = check.options({ skip_outbox = check.boolean })

---@param change outbox.Change
local function check_change(change)
  check_action(check.table(change, "change").action, "change.action")
  check.text(change.collection, "change.collection")
end

---@param change outbox.Change
local function check_id(change)
  local id = change.id
  if type(id) ~= "number" or not math.tointeger(id) then
    check.name(id, "change.id")
  end
end

---@param change outbox.Change
---@return table
local function payload_of(change)
  local id = change.id
  return {
    collection = change.collection,
    id = type(id) == "number" and math.tointeger(id) or id, -- LuaSQL gives ids as floats
    action = change.action,
    data = change.data,
    userId = change.user_id,
  }
end

---@param box outbox.Box
---@param change outbox.Change
---@param options? outbox.EmitOptions
---@return string? id
local function emit(box, change, options)
  check_id(change)
  local payload = payload_of(change)
  return (box:emit(TYPES[change.action], "entry", change.id, payload, change.tenant, options))
end

---@param box outbox.Box
---@param change outbox.Change
local function announce(box, change)
  box:publish(INVALIDATE, change)
  box:publish("entryUpdated", change)
end

--- Calls `fn(change)` after each mutation, before the listeners of `entryUpdated`.
---@param box outbox.Box
---@param fn fun(change: outbox.Change)
---@return fun() remove
function cms.on_invalidate(box, fn)
  return box:listen(INVALIDATE, fn)
end

--- For a mutation that has been committed: invalidates caches, publishes `entryUpdated`, and emits
--- unless that was done already.
---@param box outbox.Box
---@param change outbox.Change
---@param options? { skip_outbox?: boolean }
---@return string? id the event's
function cms.after_mutation(box, change, options)
  check_change(change)
  local skips = check_mutation_options(options, "after_mutation: options").skip_outbox
  announce(box, change)
  if not skips then
    return emit(box, change)
  end
end

--- A bare write cannot be taken back, so whatever would refuse its event must refuse first.
---@param box outbox.Box
---@param change outbox.Change
---@param write function
---@return any result
---@return any id_or_message
local function write_then_emit(box, change, write)
  if change.id ~= nil then
    check_id(change)
  end
  if change.tenant ~= nil then
    check.name(change.tenant, "change.tenant")
  end
  outbox.encode(payload_of(change), "payload")
  local result, message = write(change)
  if not result or result == 0 then
    return result, message
  end
  local id = emit(box, change)
  announce(box, change)
  return result, id
end

---@param box outbox.Box
---@param db outbox.Database
---@param change outbox.Change
---@param write function
---@return any ...
local function commit_together(box, db, change, write)
  local result, message
  local committed, id, code = db:transaction(function()
    result, message = write(change)
    if not result or result == 0 then
      return false
    end
    return true, emit(box, change, { transaction = db })
  end)
  if committed == nil then
    return nil, id, code
  elseif not committed then
    return result, message
  end
  db:after_commit(function()
    announce(box, change)
  end)
  return result, id
end

--- Calls `write(change)`, and emits the change's event unless that raises, or returns nil, false or
--- 0 rows. Returns the write's result and the event's id, or else just what the write returned.
---@param box outbox.Box
---@param db? outbox.Database not needed with `buffered`
---@param change outbox.Change
---@param write fun(change: outbox.Change): any, any
---@param options? { buffered?: boolean } one bare statement, and then a buffered event
---@return any result
---@return any id_or_message
---@return outbox.Code? code
function cms.persist_with_outbox(box, db, change, write, options)
  check_change(change)
  check.callable(write, "persist_with_outbox: write")
  local buffered = check_persist_options(options, "persist_with_outbox: options").buffered
  -- Inside a transaction, a buffered event would outlive a rollback.
  if buffered and not (db and db:in_transaction()) then
    return write_then_emit(box, change, write)
  elseif type(db) ~= "table" or not db.transaction then
    check.refuse("persist_with_outbox: db", "what box:attach returned", db)
  end
  ---@cast db outbox.Database
  return commit_together(box, db, change, write)
end

--- Starts polling, as a CMS does on a cold start, unless BENCHMARK is true.
---@param box outbox.Box
---@param options? outbox.PollingOptions
---@return boolean? started
---@return string? message
---@return outbox.Code? code
function cms.boot(box, options)
  if os.getenv("BENCHMARK") == "true" then
    return false
  end
  return box:start_polling(POLLING_INTERVAL_MS, options)
end

return cms
