-- Runs the named suites of bench/suites, and prints their figures as Markdown.
local harness = require("bench.harness")

local _ <close> = setmetatable({}, { __close = harness.clean_up })
for _, name in ipairs(arg) do
  dofile(("bench/suites/%s.lua"):format(name))
end
