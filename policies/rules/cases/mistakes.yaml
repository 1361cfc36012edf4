version: 1
cases:
  - name: a syntax error is refused
    settings: {members: [{when: "node.ready &&\n  (pool.internal", then: leave, because: why}]}
    expect: {error: "members[0].when, line 2, column"}

  - name: an unknown field is refused
    settings: {members: [{when: "pool.internal && node.machine.sopt", then: leave, because: why}]}
    expect: {error: "members[0].when, line 1, column 31: node.machine has no field `sopt`"}

  - name: an unknown field inside a loop is refused
    settings: {members: [{when: "pool.services.exists(s, s.nmae == \"a\")", then: leave, because: why}]}
    expect: {error: "column 27: service has no field `nmae`"}

  - name: a variable of the other list is refused
    settings: {services: [{when: "node.ready", then: refuse, because: why}]}
    expect: {error: "services[0].when, line 1, column 1: there is no variable `node`"}

  - name: an unknown function is refused
    settings: {services: [{when: "service.name.beginsWith(\"a\")", then: refuse, because: why}]}
    expect: {error: "column 14: there is no function `beginsWith`"}

  - name: a function of another type is refused
    settings: {services: [{when: "service.internal.startsWith(\"a\")", then: refuse, because: why}]}
    expect: {error: "`startsWith` cannot be applied"}

  - name: a result that is not a boolean is refused
    settings: {members: [{when: "node.labels[\"spot\"]", then: leave, because: why}]}
    expect: {error: "the result is a string"}

  - name: a label compared with a boolean is refused
    settings: {members: [{when: "node.labels[\"spot\"] == true", then: leave, because: why}]}
    expect: {error: "a string cannot be compared with a boolean"}

  - name: a test for null is refused
    settings: {members: [{when: "node.machine != null", then: leave, because: why}]}
    expect: {error: "has()"}

  - name: an empty condition is refused
    settings: {members: [{when: "", then: leave, because: why}]}
    expect: {error: "members[0].when, line"}

  - name: place needs somewhere to go
    settings: {services: [{when: "true", then: place, because: why}]}
    expect: {error: "services[0]: `then: place` needs"}

  - name: a verdict of the other list is refused
    settings: {members: [{when: "true", then: close, because: why}]}
    expect: {error: "members[0].then: unknown variant `close`"}

  - name: no rule at all is refused
    expect: {error: there is no rule}
