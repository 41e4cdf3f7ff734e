// w -= rate * g

struct Sgd : BasicRule {};
