--- Calls a function so that an error closes its to-be-closed variables, and then goes on. Lua
--- leaves them open when the error ends a coroutine.

---@param returned boolean
---@param ... any
---@return any ...
local function pass_on(returned, ...)
  if not returned then
    error((...), 0)
  end
  return ...
end

---@param fn function
---@param ... any
---@return any ...
return function(fn, ...)
  return pass_on(pcall(fn, ...))
end
