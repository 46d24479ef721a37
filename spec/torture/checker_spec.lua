local support = require("spec.support")

describe("the torture run's checker #uninstrumented", function()
  it("finds a fault that is planted against each promise", function()
    local plants = "lose,escape,skip,twice,disorder,couple,exit"
    local run =
      support.spawn({ support.lua, "spec/torture/run.lua", "sqlite", "1", "0", "0", plants })
    assert.equal(1, run:wait(150000))
    for _, finding in ipairs({
      "accepted, and lost: event %d*20 ",
      "rolled back, and stored",
      "never delivered: event %d*30 ",
      "repeated without cause: event %d*40 ",
      "begun before an earlier one was finished",
      "BROKEN 5[^\n]*\n  never delivered: event %d*10 ",
      "ended by itself, with %-15",
      "\n0 passed, 6 failed\n$",
    }) do
      assert.matches(finding, run:output())
    end
  end)
end)
