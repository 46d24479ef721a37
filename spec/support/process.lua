-- Programs that a spec starts, and that end with it.
local support = require("spec.support.basics")
local uv = require("luv")

local Process = {}
Process.__index = Process

function Process:output()
  return support.read_file(self.output_path)
end

function Process:has_ended()
  uv.run("nowait")
  return self.status ~= nil
end

-- Returns its exit status, or minus the signal that ended it.
function Process:wait(limit_ms)
  support.wait_for("a process to end", function()
    return self:has_ended()
  end, limit_ms)
  return self.status
end

-- Returns its output, and fails unless it ends well.
function Process:succeed(limit_ms)
  local status = self:wait(limit_ms)
  assert(status == 0, ("a process ended with %d:\n%s"):format(status, self:output()))
  return self:output()
end

function Process:await_output(text)
  support.wait_for(text, function()
    local ended, found = self:has_ended(), self:output():find(text, 1, true)
    return found or assert(not ended, "a process ended early:\n" .. self:output()) and nil
  end)
end

function Process:signal(name)
  if not self:has_ended() then
    self.handle:kill(name)
  end
end

-- Starts a program, with its output and errors in one file. `env` adds to the environment.
function support.spawn(command, env)
  local process = setmetatable({ output_path = support.scratch_dir() .. "/output" }, Process)
  local output = assert(uv.fs_open(process.output_path, "a", tonumber("600", 8)))
  local variables, merged = {}, uv.os_environ()
  merged.LD_PRELOAD = command[1] == support.lua and support.preload or nil
  for name, value in pairs(env or {}) do
    merged[name] = value
  end
  for name, value in pairs(merged) do
    variables[#variables + 1] = name .. "=" .. value
  end
  local options = { args = { table.unpack(command, 2) }, env = variables }
  options.stdio = { nil, output, output }
  process.handle, process.pid = assert(uv.spawn(command[1], options, function(code, signal)
    process.status = signal ~= 0 and -signal or code
    process.handle:close()
  end))
  uv.fs_close(output)
  support.defer(function()
    process:signal("sigkill")
    process:wait()
  end)
  return process
end

support.lua = uv.exepath()
