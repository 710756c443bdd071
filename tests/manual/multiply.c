#include <ride.h>

int main(void) { return rput("r", rget("a")->data, rget("a")->size); }
