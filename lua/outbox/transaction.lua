--- The rules that a host's transactions follow on every kind of database.
local check = require("outbox.check")

local transaction = {}

---@class outbox.OpenTransaction
---@field thread thread that began it
---@field afterwards? function[]

transaction.FOREIGN = "the connection is in another coroutine's transaction"

--- Whether these results of a function ask for a rollback.
---@param result any
---@param message any
---@return boolean
function transaction.has_failed(result, message)
  return result == false or (result == nil and message ~= nil)
end

--- Whether the running code has no part in it, and would never hear of its rollback.
---@param open? outbox.OpenTransaction
---@return boolean
function transaction.is_foreign(open)
  return open ~= nil and coroutine.status(open.thread) == "suspended"
end

--- Whether another may begin. One nested by a second coroutine could yield, and outlive the outer.
---@param open? outbox.OpenTransaction
---@return boolean
function transaction.may_nest(open)
  return open == nil or open.thread == coroutine.running()
end

--- Leaves `fn` to the open transaction, or calls it. An error in it is only logged: raised, it
--- would make a commit look like a failure.
---@param box outbox.Box
---@param open? outbox.OpenTransaction
---@param fn function
function transaction.after_commit(box, open, fn)
  check.callable(fn, "after_commit: fn")
  if open and not transaction.is_foreign(open) then
    open.afterwards = open.afterwards or {}
    table.insert(open.afterwards, fn)
    return
  end
  local returned, problem = pcall(fn)
  if not returned then
    box:_say("error", ("a function given to after_commit failed: %s"):format(problem))
  end
end

return transaction
